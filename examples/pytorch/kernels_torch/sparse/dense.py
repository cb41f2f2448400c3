"""Copies between rows and a dense tensor of [batches, channels, *grid]."""

from collections.abc import Sequence

from torch import Tensor

from .._ops.library import ops, register_shapes


def sparse_to_dense(
    feats: Tensor,
    coords: Tensor,
    batches: int,
    grid: Sequence[int],
    *,
    channels_last: bool = False,
    drop_outside: bool = False,
) -> Tensor:
    """Each cell gets the lowest row at it, or zeros. `channels_last` sets the order in memory, and not the shape.

    A row outside the batches or the grid raises ValueError, unless `drop_outside` is set, as for rows of padding.
    """
    dense: Tensor = ops.sparse_to_dense(feats, coords, batches, grid, channels_last, drop_outside)
    return dense


def dense_to_sparse(dense: Tensor, coords: Tensor) -> Tensor:
    """Each row gets its cell, or zeros if it is outside the tensor."""
    feats: Tensor = ops.dense_to_sparse(dense, coords)
    return feats


def _dense_fake(
    feats: Tensor, coords: Tensor, batches: int, grid: Sequence[int], channels_last: bool, _: bool
) -> Tensor:
    if channels_last:
        return feats.new_empty(batches, *grid, feats.shape[1]).movedim(-1, 1)
    return feats.new_empty(batches, feats.shape[1], *grid)


register_shapes("sparse_to_dense", _dense_fake)
register_shapes("dense_to_sparse", lambda dense, coords: dense.new_empty(coords.shape[0], dense.shape[1]))
