"""Sampling sparse voxels at points."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

import kernels_torch as kt

_POINTS_AT_ONCE = 1 << 22  # a texture has tens of millions, and each takes some 600 bytes on the way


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
    sizes = grid.new_tensor(list(shape[-3:]), dtype=torch.int32)
    points = grid.detach().flatten(0, 1).to(torch.promote_types(grid.dtype, torch.float32))
    batches = torch.arange(len(grid), device=grid.device, dtype=torch.int32).repeat_interleave(grid.shape[1])
    table = functional.pad(feats.to(torch.promote_types(feats.dtype, torch.float32)), (0, 0, 1, 0))  # row 0 is nothing
    samples = []
    for part, part_batches in zip(
        torch.split(points, _POINTS_AT_ONCE), torch.split(batches, _POINTS_AT_ONCE), strict=True
    ):
        cells, weights = _corners(part.nan_to_num(-2).clamp(-2, 2**30), mode)
        queries = torch.cat([part_batches[:, None, None].expand(-1, cells.shape[1], 1), cells], 2)
        rows = kt.lookup_coordinates(coords, queries.flatten(0, 1)).view_as(weights) + 1
        rows *= ((cells >= 0) & (cells < sizes)).all(2)
        weights = weights * (rows > 0)
        weights = (weights / weights.sum(1, keepdim=True).clamp_min(1e-12)).to(table.dtype)
        samples.append(functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights, padding_idx=0))
    return torch.cat(samples).to(feats.dtype).view(*grid.shape[:2], feats.shape[1])


def _corners(points: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    """The cells that each point reads, and their weights."""
    if mode == "nearest":
        return points.int()[:, None], points.new_ones(len(points), 1)
    steps = points.new_tensor(list(product((0, 1), repeat=3)), dtype=torch.int32)
    cells = (points - 0.5).floor().int()[:, None] + steps
    return cells, (1 - (points[:, None] - 0.5 - cells).abs()).prod(2)
