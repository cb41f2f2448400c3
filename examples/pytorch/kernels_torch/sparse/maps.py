"""Neighbour maps, and finding rows by coordinate.

Coordinates are integer rows of a batch and one to three axes. A map is int32 [output rows, taps]: the input row that
each tap reads, or -1. Of the rows that repeat a coordinate, only the lowest is read. With `share_repeats`, the others
read what that one reads; without it, nothing. A map keeps its plans, so the layers that share it build them once.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from .._ops.library import confirmed, ops, register_shapes

Sizes = int | Sequence[int]


def _per_axis(coords: Tensor, *values: Sizes) -> list[Sequence[int]]:
    axes = coords.shape[-1] - 1
    return [[value] * axes if isinstance(value, int) else value for value in values]


def submanifold_map(coords: Tensor, kernel: Sizes = 3, dilation: Sizes = 1, *, share_repeats: bool = False) -> Tensor:
    """The map whose outputs are its inputs. `kernel` is odd. Every row is its own centre tap."""
    return confirmed(ops.submanifold_map(coords, *_per_axis(coords, kernel, dilation), share_repeats))


def strided_map(
    coords: Tensor,
    batches: int,
    grid: Sequence[int],
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    transposed: bool = False,
    out_grid: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """The sorted cells that a dense convolution of `grid` would reach from `coords`, and the map from them.

    It waits for the GPU once, to learn their number. Rows outside the batches or the grid are left out, with a
    UserWarning. `out_grid` replaces the size of the dense result.
    """
    window = _per_axis(coords, kernel, stride, padding, dilation)
    out_coords, neighbors = ops.strided_map.default(coords, batches, grid, *window, transposed, out_grid)
    return out_coords, confirmed(neighbors)


def map_onto(
    in_coords: Tensor,
    out_coords: Tensor,
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    transposed: bool = False,
    share_repeats: bool = False,
) -> Tensor:
    """The map of the same window as in `strided_map`, onto coordinates that you choose."""
    window = _per_axis(in_coords, kernel, stride, padding, dilation)
    return confirmed(ops.map_onto(in_coords, out_coords, *window, transposed, share_repeats))


def inverse_map(neighbors: Tensor, in_coords: Tensor, *, share_repeats: bool = False) -> Tensor:
    """The map that leads back from the outputs of `neighbors` to its inputs, which are at `in_coords`."""
    return confirmed(ops.inverse_map(neighbors, in_coords, share_repeats))


def lookup_coordinates(coords: Tensor, queries: Tensor) -> Tensor:
    """For each row of `queries`, the lowest row of `coords` that equals it, or -1."""
    rows: Tensor = ops.lookup_coordinates(coords, queries)
    return rows


def _empty_map(coords: Tensor, kernel: Sequence[int], *_: object) -> Tensor:
    return coords.new_empty(coords.shape[0], prod(kernel), dtype=torch.int32)


def _strided_fake(
    coords: Tensor, batches: int, grid: Sequence[int], kernel: Sequence[int], *_: object
) -> tuple[Tensor, Tensor]:
    out_coords = coords.new_empty(torch.library.get_ctx().new_dynamic_size(), coords.shape[1], dtype=torch.int32)
    return out_coords, _empty_map(out_coords, kernel)


register_shapes("neighbor_map", _empty_map)
register_shapes("submanifold_map", _empty_map)
register_shapes("hold_coords", lambda coords, *_: coords.new_empty(coords.shape, dtype=torch.int32))
register_shapes("strided_map", _strided_fake)
register_shapes("map_onto", lambda _, *rest: _empty_map(*rest))
register_shapes("inverse_map", lambda neighbors, coords, _: _empty_map(coords, neighbors.shape[1:]))
register_shapes("lookup_coordinates", lambda _, asked: asked.new_empty(asked.shape[0], dtype=torch.int32))
register_shapes("compare_coords", lambda coords, _: coords.new_empty(0, dtype=torch.int32))
register_shapes("await_changed_rows", lambda _: 0)
register_shapes("batches_of", lambda coords, *_: coords.new_empty(coords.shape[0], dtype=torch.int64))
