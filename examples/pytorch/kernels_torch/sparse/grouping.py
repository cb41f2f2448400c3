"""Rows in segments, such as samples or a voxel's points, and features between points and voxels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.casts import cast
from .._ops.library import ops

_REDUCTIONS = {"sum": 0, "average": 1, "max": 2}  # as in kernels::reduction


class Segments(NamedTuple):
    """As in kernels::row_segments."""

    segment_of: Tensor
    members: Tensor
    starts: Tensor


def segments_of(segment_of: Tensor, count: int) -> Segments:
    """A row whose number is not below `count`, or is negative, is in none."""
    members, starts = ops.list_segments.default(segment_of, count)
    return Segments(segment_of, members, starts)


def reduce_segments(feats: Tensor, segments: Segments, kind: str) -> Tensor:
    """The "sum", "average" or "max" of each segment's rows; 0 if it has none."""
    reduced: Tensor = ops.reduce_segments.default(feats, *segments, _REDUCTIONS[kind])[0]
    return reduced


def broadcast_segments(feats: Tensor, segments: Segments) -> Tensor:
    """Gives each row the features of its segment."""
    rows: Tensor = ops.spread_segments.default(feats, *segments, _REDUCTIONS["sum"], None)
    return rows


def sample_norm(
    x: Tensor, samples: Segments, weight: Tensor | None, bias: Tensor | None, group_channels: int, eps: float
) -> Tensor:
    normalised: Tensor = ops.sample_norm.default(x, weight, bias, *samples, group_channels, eps)[0]
    return normalised


def gather_rows(feats: Tensor, neighbors: Tensor, weights: Tensor | None = None, back: Tensor | None = None) -> Tensor:
    """`out[i] = sum over t of weights[i, t] * feats[neighbors[i, t]]`. The weights get no gradient.

    If there is one tap and no row is read twice, `back` may give the row that reads each, which speeds up the gradient.
    """
    rows: Tensor = ops.gather_rows.default(feats, neighbors, None if weights is None else weights.detach(), back)
    return rows


def scatter_rows(feats: Tensor, neighbors: Tensor, weights: Tensor, rows: int) -> Tensor:
    """The transpose of `gather_rows`, onto so many rows."""
    sums: Tensor = ops.scatter_rows.default(feats, neighbors, weights.detach(), rows)
    return sums


def point_map(
    coords: Tensor,
    positions: Tensor,
    batches: Tensor,
    cell_size: Sequence[int],
    origin: float = 0.0,
    normalise: bool = False,
) -> tuple[Tensor, Tensor]:
    """The voxels at the corners around each point and their multilinear weights, for `gather_rows`."""
    wide = positions.detach() if positions.is_floating_point() else positions.float()
    wide = cast(wide, torch.promote_types(wide.dtype, torch.float32))
    neighbors, weights = ops.point_map.default(coords, wide, batches, origin, cell_size, normalise)
    return neighbors, weights
