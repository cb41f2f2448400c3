"""Making voxels, from points or from coarser voxels. Each call waits for the GPU once, to learn their number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import get_ctx

from .._ops.library import ops, register_shapes


class Voxels(NamedTuple):
    feats: Tensor  # the mean of each voxel's points
    coords: Tensor  # sorted rows of (batch, x, y, z)
    point_voxels: Tensor  # each point's voxel, or -1
    voxel_points: Tensor  # each voxel's number of points


def voxelize(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    grid: Sequence[int],
    *,
    position: Sequence[int] = (0, 1, 2),
    point_batches: Tensor | None = None,
    batches: int = 1,
) -> Voxels:
    """The cells that hold a row of `points`, which is rounded to float. `position` names the column of each axis.

    A point is dropped if it is outside the batches or the grid, or if any of its columns is NaN.
    """
    return Voxels(*ops.voxelize(points, point_batches, batches, position, origin, cell_size, grid))


def subdivide_voxels(coords: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """The children's coordinates, and the index of each in `keep.flatten()`, which is 8 * parent + k.

    `keep` is bool [rows, 8]. Its column k makes the child at 2 * (x, y, z) + (k % 2, k // 2 % 2, k // 4).
    """
    if keep.dtype != torch.bool:
        raise TypeError(f"subdivide_voxels: keep must be Bool, but is {keep.dtype}")
    if keep.shape != (*coords.shape[:1], 8):
        raise ValueError(
            f"subdivide_voxels: keep must have 8 columns and the rows of coords, but is {list(keep.shape)}"
        )
    masks = (keep.byte() << torch.arange(8, dtype=torch.uint8, device=keep.device)).sum(1, dtype=torch.uint8)
    children, places = ops.subdivide_voxels(coords, masks)
    return children, places


def _indices(beside: Tensor, *shapes: Sequence[Any]) -> tuple[Tensor, ...]:
    return tuple(beside.new_empty(shape, dtype=torch.int32) for shape in shapes)


def _voxelize_fake(points: Tensor, *_: object) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    coords, point_voxels, counts = _indices(points, (made, 4), points.shape[:1], (made,))
    return points.new_empty(made, points.shape[1]), coords, point_voxels, counts


def _bin_fake(points: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    binned = points.new_empty(made, rest[-1], points.shape[1], dtype=torch.float32)
    return binned, *_indices(points, (made, 3), (made,), points.shape[:1])


def _subdivide_fake(coords: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    return _indices(coords, (made, 4), (made,))


register_shapes("voxelize", _voxelize_fake)
register_shapes("bin_points", _bin_fake)
register_shapes("subdivide_voxels", _subdivide_fake)
