"""Sampling sparse voxels at points."""

from collections.abc import Sequence

import torch
from torch import Tensor

import kernels_torch as kt
from kernels_torch.sparse.grouping import gather_rows, point_map


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """The features at `grid`, which is [batches, points, 3] in cells, as [batches, points, channels].

    The centre of cell i is at i + 0.5. "trilinear" weighs the voxels that exist among the eight nearest, and "nearest"
    takes the point's own. A point with none gets zeros. Only `feats` gets a gradient.
    """
    if mode not in ("nearest", "trilinear"):
        raise ValueError(f"grid_sample_3d: mode must be nearest or trilinear, but is {mode}")
    if feats.dim() != 2 or coords.shape != (len(feats), 4) or grid.dim() != 3 or grid.shape[2] != 3:
        shapes = [list(tensor.shape) for tensor in (feats, coords, grid)]
        raise ValueError(
            f"grid_sample_3d: feats, coords and grid must be [N, C], [N, 4] and [B, L, 3], but are {shapes}"
        )
    points = grid.detach().flatten(0, 1)
    batches = torch.arange(len(grid), device=grid.device, dtype=torch.int32).repeat_interleave(grid.shape[1])
    is_inside = (coords[:, 1:].ge(0) & coords[:, 1:].lt(coords.new_tensor(list(shape[-3:])))).all(1, keepdim=True)
    voxels = coords.int().where(is_inside, -1)  # which is no point's batch
    if mode == "nearest":
        cells = points.to(torch.promote_types(points.dtype, torch.float32)).nan_to_num(-2).clamp(-2, 2**30).int()
        samples = gather_rows(feats, kt.lookup_coordinates(voxels, torch.cat([batches[:, None], cells], 1))[:, None])
    else:
        samples = gather_rows(feats, *point_map(voxels, points, batches, (1, 1, 1), 0.5, True))
    return samples.view(*grid.shape[:2], feats.shape[1])
