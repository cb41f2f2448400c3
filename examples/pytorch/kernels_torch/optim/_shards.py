"""A rank's part of DTensor parameters, as under FSDP2, and the norm of all the ranks' gradients."""

from collections import defaultdict
from collections.abc import Iterable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.library import register_fake

from .._library import ops


def local(tensor: Any, param: Any) -> Any:
    """This rank's shard of a DTensor, placed as the parameter's is."""
    if not hasattr(tensor, "to_local"):
        return tensor
    if tensor.placements != param.placements:
        tensor = tensor.redistribute(placements=param.placements)
    return tensor.to_local()


def first_index(param: Any) -> int:
    """Where this rank's shard starts in the flattened whole."""
    if not hasattr(param, "to_local"):
        return 0
    offsets = param.__create_chunk_list__()[0].offsets
    return int(sum(offset * prod(param.shape[dim + 1 :]) for dim, offset in enumerate(offsets)))


def sum_of_squares(params: Iterable[Any], local_grads: Iterable[Tensor]) -> Tensor:
    """Of the whole gradients, in double. What several ranks hold a copy of counts once."""
    kinds: defaultdict[Any, list[Tensor]] = defaultdict(list)
    for param, grad in zip(params, local_grads, strict=True):
        kinds[grad.device, getattr(param, "device_mesh", None), getattr(param, "placements", ())].append(grad)
    sums = []
    for (_, mesh, placements), grads in kinds.items():
        sums.append(ops.adam_grad_squares(grads))
        for dim, placement in enumerate(placements):
            if not placement.is_replicate():
                torch.distributed.all_reduce(sums[-1], group=mesh.get_group(dim))
    total: Tensor = sum((each.to(sums[0].device) for each in sums[1:]), sums[0])
    return total


register_fake("kernels_torch::adam_grad_squares", lambda grads: grads[0].new_empty((), dtype=torch.float64))
register_fake(
    "kernels_torch::adam_clip",
    lambda squares, *_: tuple(squares.new_empty((), dtype=kind) for kind in (torch.float, torch.float, torch.int)),
)
