"""Voxels that keep their points, as LiDAR detectors use them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._ops.library import ops
from ..sparse.voxels import voxelize


class PointToVoxel:
    """Sorts points into voxels that keep their points, as LiDAR detectors use them. Call it as
    `generate_voxel_with_id`, for the first three results of that.

    Args:
        vsize_xyz: A voxel's size, on one to three axes.
        coors_range_xyz: The lowest corner, and then the highest.
        num_point_features: The columns of a point.
        max_num_voxels: Later voxels are left out.
        max_num_points_per_voxel: Later points of a voxel are left out.
        device: Without effect: a call runs where its points are.

    Raises:
        ValueError: The range has another length, or holds no voxel.
    """

    def __init__(
        self,
        vsize_xyz: Iterable[float],
        coors_range_xyz: Iterable[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        sizes, corners = (
            torch.tensor([float(x) for x in values], dtype=torch.float32, device="cpu")
            for values in (vsize_xyz, coors_range_xyz)
        )
        self.ndim = len(sizes)
        if self.ndim not in (1, 2, 3):
            raise NotImplementedError(f"PointToVoxel: {self.ndim} dimensions are not supported, only one to three")
        if len(corners) != 2 * self.ndim:
            raise ValueError(f"PointToVoxel: coors_range_xyz must have {2 * self.ndim} entries, but has {len(corners)}")
        low, high = corners.view(2, -1).flip(1)
        cells = ((high - low) / sizes.flip(0) + 0.5).floor()
        if not (sizes.gt(0) & cells.ge(1) & cells.isfinite()).all():
            raise ValueError(f"PointToVoxel: no voxel of size {sizes.tolist()} fits the range {corners.tolist()}")
        self.vsize: list[float] = sizes.flip(0).tolist()
        self.coors_range: list[float] = low.tolist() + high.tolist()
        self.grid_size: list[int] = cells.long().tolist()
        self.num_point_features = int(num_point_features)
        self.max_num_voxels = int(max_num_voxels)
        self.max_num_points_per_voxel = int(max_num_points_per_voxel)
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Makes the voxels, in the order of their first points.

        Args:
            pc: [points, num_point_features].
            clear_voxels: Without effect.
            empty_mean: Fills a voxel's spare room with the mean of its points, and not with zeros.

        Returns:
            The voxels' points, as [voxels, max_num_points_per_voxel, num_point_features]; their cells, as (z, y, x);
                how many points each has kept; and each point's voxel, or -1.

        Raises:
            ValueError: `pc` has another shape.
        """
        if pc.dim() != 2 or pc.shape[1] != self.num_point_features:
            raise ValueError(f"PointToVoxel: pc must be [points, {self.num_point_features}], but is {list(pc.shape)}")
        voxels, cells, counts, ids = self._bin(pc.detach()) if pc.is_cpu else self._sort(pc.detach())
        if empty_mean:
            spare = torch.arange(voxels.shape[1], device=pc.device) >= counts[:, None]
            voxels = torch.where(spare[..., None], voxels.sum(1, keepdim=True) / counts[:, None, None], voxels)
        return voxels, cells[:, : self.ndim].contiguous(), counts, ids.long()

    def _grid(self) -> tuple[list[int], list[float], list[float], list[int]]:
        """Each axis's column, origin, cell size and cells. One that is missing is x again, as a single wide cell."""
        missing = 3 - self.ndim
        return (
            [*reversed(range(self.ndim)), *[0] * missing],
            self.coors_range[: self.ndim] + [self.coors_range[self.ndim - 1]] * missing,
            self.vsize + [2 * self.vsize[-1] * self.grid_size[-1]] * missing,
            self.grid_size + [1] * missing,
        )

    def _bin(self, pc: Tensor) -> tuple[Tensor, ...]:
        *of_voxels, ids = ops.bin_points(pc, *self._grid(), self.max_num_voxels, self.max_num_points_per_voxel)
        return *(tensor.clone() for tensor in of_voxels), ids  # a data loader would send their whole capacity

    def _sort(self, pc: Tensor) -> tuple[Tensor, ...]:
        position, origin, cell_size, grid = self._grid()
        _, coords, sorted_ids, counts = voxelize(pc[:, : self.ndim], origin, cell_size, grid, position=position)
        by_voxel = sorted_ids.argsort(stable=True)  # the dropped points come first
        starts = counts.cumsum(0) - counts + (len(pc) - counts.sum())
        kept = by_voxel[starts].argsort()[: self.max_num_voxels]
        slots = torch.arange(self.max_num_points_per_voxel, device=pc.device)
        points = pc[by_voxel[(starts[kept, None] + slots).clamp_max(len(pc) - 1)]].float()
        voxels = points.masked_fill_((slots >= counts[kept, None])[..., None], 0)
        ids = kept.new_full((len(coords) + 1,), -1).index_put_((kept,), torch.arange(len(kept), device=pc.device))
        return voxels, coords[kept, 1:], counts[kept].clamp_max(len(slots)), ids[sorted_ids]


def gather_features_by_pc_voxel_id(seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0) -> Tensor:
    """Each point's row of the voxels' results, as [points, ...].

    Args:
        seg_res_features: [voxels, ...].
        pc_voxel_id: [points], from `generate_voxel_with_id`.
        invalid_value: What a point without a voxel gets.
    """
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(seg_res_features.device)]
