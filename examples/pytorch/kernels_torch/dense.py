"""Copies between rows and a dense tensor of [batches, channels, *grid]."""

from collections.abc import Sequence

from torch import Tensor
from torch.library import register_fake

from ._library import ops


def sparse_to_dense(
    feats: Tensor, coords: Tensor, batches: int, grid: Sequence[int], *, channels_last: bool = False
) -> Tensor:
    """Each cell gets the lowest row at it, or zeros. `channels_last` sets the order in memory, and not the shape."""
    dense: Tensor = ops.sparse_to_dense(feats, coords, batches, grid, channels_last)
    return dense


def dense_to_sparse(dense: Tensor, coords: Tensor) -> Tensor:
    """Each row gets its cell, or zeros if it is outside the tensor."""
    feats: Tensor = ops.dense_to_sparse(dense, coords)
    return feats


def _dense_fake(feats: Tensor, coords: Tensor, batches: int, grid: Sequence[int], channels_last: bool) -> Tensor:
    if channels_last:
        return feats.new_empty(batches, *grid, feats.shape[1]).movedim(-1, 1)
    return feats.new_empty(batches, feats.shape[1], *grid)


register_fake("kernels_torch::sparse_to_dense", _dense_fake)
register_fake("kernels_torch::dense_to_sparse", lambda dense, coords: dense.new_empty(coords.shape[0], dense.shape[1]))
