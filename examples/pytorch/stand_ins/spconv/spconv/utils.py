"""The voxel generators that data loaders call with NumPy arrays."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from cumm.tensorview import Tensor

from kernels_torch.spconv.utils import PointToVoxel


class _Point2VoxelCPU:
    _axes: ClassVar[int]

    def __init__(
        self,
        vsize_xyz: Iterable[float],
        coors_range_xyz: Iterable[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._bin = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        if self._bin.ndim != self._axes:
            raise ValueError(f"{type(self).__name__}: vsize_xyz must have {self._axes} entries, but is {vsize_xyz}")
        self.grid_size = self._bin.grid_size

    def point_to_voxel(self, points: Tensor, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """The voxels' first points, padded with zeros; their cells, as (z, y, x); and how many points each has kept."""
        return self._run(points, empty_mean=False)

    def point_to_voxel_empty_mean(self, points: Tensor, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """The same, padded with each voxel's mean."""
        return self._run(points, empty_mean=True)

    def _run(self, points: Tensor, empty_mean: bool) -> tuple[Tensor, ...]:
        results = self._bin(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        return tuple(Tensor(result.numpy()) for result in results)


class Point2VoxelCPU1d(_Point2VoxelCPU):
    _axes = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    _axes = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    _axes = 3
