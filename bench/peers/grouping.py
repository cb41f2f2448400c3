"""Merging, pruning and grouping rows, and features between points and voxels, beside their plain forms in PyTorch.

Some calls wait for a count, so none is captured. Features are fp16, with 64 channels.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from kernels_torch import Level
from kernels_torch.sparse import grouping
from kernels_torch.sparse.lattice import Lattice, distinct

from .case import OURS, Case, Contenders, forward_or_backward, normal
from .voxels import voxel_set

CHANNELS = 64


def _keys(coords: Tensor) -> Tensor:
    """One number for each cell. They must be from -1 to 65,534."""
    return ((coords.long() + 1) << torch.tensor([48, 32, 16, 0], device=coords.device)).sum(-1)


def _both(backward: bool, x: Tensor, ours: Callable[[], Tensor], theirs: Callable[[], Tensor]) -> Contenders:
    d_results = [torch.randn_like(ours())]
    calls = {OURS: lambda: [ours()], "PyTorch": lambda: [theirs()]}
    return {name: partial(forward_or_backward, backward, call, [x], d_results) for name, call in calls.items()}


def _downsample(coords: Tensor, _: bool) -> Contenders:
    """The voxels' orders differ, so each side gives the first row of each row's voxel."""
    steps, numbers = torch.tensor([1, 2, 2, 2]), torch.arange(len(coords), dtype=torch.int32)

    def ours() -> list[Tensor]:
        _, kept_rows, row_voxels = distinct(coords, (2, 2, 2))
        return [kept_rows[:, 0].index_select(0, row_voxels[:, 0])]

    def theirs() -> list[Tensor]:
        keys, voxels = torch.unique(_keys(coords // steps), return_inverse=True)
        return [numbers.new_empty(len(keys)).scatter_reduce(0, voxels, numbers, "amin", include_self=False)[voxels]]

    return {OURS: lambda: ours, "PyTorch": lambda: theirs}


def _prune(coords: Tensor, backward: bool) -> Contenders:
    x, keep = normal(len(coords), CHANNELS, dtype=torch.float16).requires_grad_(), torch.rand(len(coords)) < 0.6
    voxels = Lattice(Level(coords), (1, 1, 1))

    def ours() -> Tensor:
        _, kept_rows, row_voxels = voxels.pruned(keep)
        return grouping.gather_rows(x, kept_rows, back=row_voxels)

    def theirs() -> Tensor:
        rows = keep.nonzero()[:, 0]
        coords.index_select(0, rows)
        return x.index_select(0, rows)

    return _both(backward, x, ours, theirs)


def _means(by_batch: bool, coords: Tensor, backward: bool) -> Contenders:
    """It includes listing the segments. PyTorch sums in float too."""
    x = (normal(len(coords), CHANNELS, dtype=torch.float16) + 1).requires_grad_()
    segment_of = coords[:, 0].contiguous() if by_batch else distinct(coords, (2, 2, 2))[2][:, 0]
    count, ones = int(segment_of.max()) + 1, torch.ones(len(coords), 1)

    def theirs() -> Tensor:
        sums, rows = (each.new_zeros(count, each.shape[1]).index_add(0, segment_of, each) for each in (x.float(), ones))
        return (sums / rows).half()

    def ours() -> Tensor:
        return grouping.reduce_segments(x, grouping.segments_of(segment_of, count), "average")

    return _both(backward, x, ours, theirs)


def _instance_norm(coords: Tensor, backward: bool) -> Contenders:
    """PyTorch is given the easiest case: rows that are sorted by sample, with the samples' sizes on the host."""
    x = normal(len(coords), CHANNELS, dtype=torch.float16).requires_grad_()
    batches = coords[:, 0].sort().values
    sizes = batches.bincount().tolist()
    samples = grouping.segments_of(batches, len(sizes))

    def theirs() -> Tensor:
        return torch.cat([functional.batch_norm(part, None, None, training=True) for part in torch.split(x, sizes)])

    return _both(backward, x, lambda: grouping.sample_norm(x, samples, None, None, 1, 1e-5), theirs)


def _interpolate(coords: Tensor, backward: bool) -> Contenders:
    """At a point in each voxel's cell. The forward pass includes finding the corners."""
    x = normal(len(coords), CHANNELS, dtype=torch.float16).requires_grad_()
    points, batches = coords[:, 1:] + torch.rand(len(coords), 3) - 0.5, coords[:, 0].contiguous()
    steps = torch.tensor(list(product((0, 1), repeat=3)))

    def theirs() -> Tensor:
        known, order = _keys(coords).sort()
        cells = points.floor().long()[:, None] + steps
        asked = _keys(torch.cat([batches[:, None, None].expand(-1, 8, 1), cells], 2))
        places = torch.searchsorted(known, asked).clamp(max=len(known) - 1)
        weights = (1 - (points[:, None] - cells).abs()).prod(2) * known[places].eq(asked)
        return functional.embedding_bag(order[places], x, mode="sum", per_sample_weights=weights.half())

    def ours() -> Tensor:
        return grouping.gather_rows(x, *grouping.point_map(coords, points, batches, (1, 1, 1)))

    return _both(backward, x, ours, theirs)


OPERATIONS: dict[str, Callable[[Tensor, bool], Contenders]] = {
    "downsample": _downsample,
    "prune": _prune,
    "sample_means": partial(_means, True),
    "voxel_means": partial(_means, False),
    "instance_norm": _instance_norm,
    "interpolate": _interpolate,
}


def _contenders(name: str, voxels: str, backward: bool) -> Contenders:
    return OPERATIONS[name](voxel_set(voxels), backward)


def cases() -> Iterator[Case]:
    for name, direction, voxels in product(OPERATIONS, ("forward", "backward"), ("lidar_x6", "spot_512")):
        if (name, direction) != ("downsample", "backward"):
            contenders = partial(_contenders, name, voxels, direction == "backward")
            yield Case(f"grouping/{name}/{direction}/{voxels}", contenders, capturable=False)
