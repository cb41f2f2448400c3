"""What stands in a graph for joining and merging rows, and for giving each row its batch's. A level is its handle."""

from typing import Any

import torch
from torch import Tensor

from ..._ops.library import ops
from ...sparse import global_pool as _defines_its_operator  # noqa: F401
from ...sparse.level import Level


def joined_level(levels: list[Tensor], scales: list[list[int]]) -> tuple[Tensor, Tensor]:
    """The level, and its coordinates."""
    coords = torch.cat([level * level.new_tensor([1, *scale]) for level, scale in zip(levels, scales, strict=True)])
    return ops.hold_level.default(coords), coords


def merged_level(level: Tensor, axes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The level, its coordinates, and its row for each of the given level's."""
    coords, inverse = torch.unique(level[:, [0, *(axis + 1 for axis in axes)]], dim=0, return_inverse=True)
    return ops.hold_level.default(coords), coords, inverse


def regrouped_sizes(function: object, first: list[Any], numbers: Any) -> list[Any]:
    """The batches and the grid that one of those two gives, from those of its first level and its second argument."""
    batches, *grid = first
    if function is joined_level:
        return [batches, *(size * scale for size, scale in zip(grid, numbers[0], strict=True))]
    return [batches, *(grid[axis] for axis in numbers)]


def regrouped(function: Any, levels: list[Level], numbers: Any) -> Level:
    handles = [level._held for level in levels]
    batches, *grid = regrouped_sizes(function, [levels[0].batches, *(levels[0].grid or ())], numbers)
    return Level(function(handles if function is joined_level else handles[0], numbers)[1], batches, grid)


def join_rows(features: list[Tensor], level: Tensor) -> Tensor:
    return torch.cat(features)


def merge_rows(features: Tensor, level: Tensor, inverse: Tensor) -> Tensor:
    return features.new_zeros(level.shape[0], features.shape[1]).index_add_(0, inverse, features)


def broadcast(pooled: Tensor, level: Tensor) -> Tensor:
    return pooled[level[:, 0].long()]
