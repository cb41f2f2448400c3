"""Making voxels, from points or from coarser voxels. Each call waits for the GPU once, to learn their number."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.library import ops


class Voxels(NamedTuple):
    """What `voxelize` returns.

    Attributes:
        feats: [voxels, channels]: the mean of each voxel's points.
        coords: [voxels, 4]: sorted rows of (batch, x, y, z).
        point_voxels: [points]: each point's voxel, or -1.
        voxel_points: [voxels]: each voxel's number of points.
    """

    feats: Tensor
    coords: Tensor
    point_voxels: Tensor
    voxel_points: Tensor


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
    """Makes the cells that hold a point. It waits for the GPU once, to learn their number.

    A point is dropped if it is outside the batches or the grid, or if any of its columns is NaN.

    Args:
        points: [points, channels]. They are rounded to float32.
        origin: The lowest corner of the grid, on three axes.
        cell_size: On three axes.
        grid: The cells on three axes.
        position: The column of `points` that has each axis.
        point_batches: [points]: each one's batch. Without it, all are in batch 0.
        batches: The number of batches.

    Raises:
        ValueError: A shape does not fit, or a size is not positive.
    """
    return Voxels(*ops.voxelize(points, point_batches, batches, position, origin, cell_size, grid))


def subdivide_voxels(coords: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts voxels into eight, and keeps some of the children. It waits for the GPU once, to learn their number.

    Args:
        coords: Integer rows of (batch, x, y, z).
        keep: Bool [rows, 8]. Column k makes the child at 2 * (x, y, z) + (k % 2, k // 2 % 2, k // 4).

    Returns:
        The children's coordinates, and the index of each in `keep.flatten()`, which is 8 * parent + k.

    Raises:
        ValueError: A shape does not fit, or twice a coordinate is beyond int32.
        TypeError: `keep` is not bool.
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
