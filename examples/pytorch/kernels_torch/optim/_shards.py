"""A rank's part of the parameters, as under FSDP2 and ZeRO, and the norm of all the ranks' gradients."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from math import prod
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch import Tensor, distributed
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from .._ops.library import ops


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


_wrappers: WeakKeyDictionary[Optimizer, ref[Optimizer]] = WeakKeyDictionary()  # by the optimiser inside each


def _has_other_ranks() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def is_flattened(param: Tensor) -> bool:
    """By FSDP1."""
    return not vars(param).keys().isdisjoint(("_fsdp_flattened", "_is_flat_param"))


def watch_for_sharding() -> None:
    """ZeRO gives the optimiser inside it some of the parameters, and does not say so. Its own step shows it."""
    if _has_other_ranks():
        _note_wrappers()


@cache
def _note_wrappers() -> None:
    def note(optimizer: Optimizer, *_: object) -> None:
        if isinstance(inner := vars(optimizer).get("optim"), Optimizer):
            _wrappers[inner] = ref(optimizer)

    register_optimizer_step_pre_hook(note)


def clipped_together(optimizer: Optimizer) -> list[Tensor]:
    """The parameters whose gradients make up the norm. Under PyTorch's ZeRO, every rank has all of those."""
    params = _parameters(optimizer)
    wrapper = _wrappers[optimizer]() if optimizer in _wrappers else None
    if wrapper is not None and len(_parameters(wrapper)) != len(params):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        if not isinstance(wrapper, ZeroRedundancyOptimizer):
            raise _partial_norm(type(wrapper).__name__)
        params = _parameters(wrapper)
    if _has_other_ranks() and any(map(is_flattened, params)):
        raise _partial_norm("FullyShardedDataParallel")
    return [param for param in params if param.grad is not None]


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _partial_norm(wrapper: str) -> ValueError:
    return ValueError(f"AdamW: under {wrapper}, max_grad_norm would see one rank's gradients alone; use its clipping")


def sum_of_squares(params: Iterable[Any]) -> Tensor:
    """Of the whole gradients, in double. What several ranks hold a copy of counts once."""
    kinds: defaultdict[Any, list[Tensor]] = defaultdict(list)
    for param in params:
        grad = local(param.grad, param)
        kinds[grad.device, getattr(param, "device_mesh", None), getattr(param, "placements", ())].append(grad)
    sums = []
    for (_, mesh, placements), grads in kinds.items():
        sums.append(ops.adam_grad_squares(grads))
        for dim, placement in enumerate(placements):
            if not placement.is_replicate():
                distributed.all_reduce(sums[-1], group=mesh.get_group(dim))
    total: Tensor = sum((each.to(sums[0].device) for each in sums[1:]), sums[0])
    return total
