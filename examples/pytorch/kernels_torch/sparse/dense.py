"""Copies between rows and a dense tensor of [batches, channels, *grid]."""

from collections.abc import Sequence

from torch import Tensor

from .._ops.library import ops


def sparse_to_dense(
    feats: Tensor,
    coords: Tensor,
    batches: int,
    grid: Sequence[int],
    *,
    channels_last: bool = False,
    drop_outside: bool = False,
) -> Tensor:
    """Copies rows into a dense tensor. Each cell gets the lowest row at it, or zeros.

    Args:
        feats: [rows, channels].
        coords: Integers of [rows, 1 + axes].
        batches: The number of batches.
        grid: The cells on each axis.
        channels_last: Sets the order in memory, and not the shape.
        drop_outside: Ignores the rows outside the batches or the grid, such as padding.

    Returns:
        [batches, channels, *grid].

    Raises:
        ValueError: A row is outside, without `drop_outside`; or a shape or a device does not fit.
    """
    dense: Tensor = ops.sparse_to_dense.default(feats, coords, batches, grid, channels_last, drop_outside)
    return dense


def dense_to_sparse(dense: Tensor, coords: Tensor) -> Tensor:
    """Reads rows from a dense tensor. A row outside it gets zeros.

    Args:
        dense: [batches, channels, *grid].
        coords: Integers of [rows, 1 + axes].

    Returns:
        [rows, channels].

    Raises:
        ValueError: The two differ in their axes or their device.
    """
    feats: Tensor = ops.dense_to_sparse(dense, coords)
    return feats
