"""Pooling over a map."""

from torch import Tensor

from .._ops.library import ops
from .level import Map
from .maps import map_arguments


def sparse_max_pool(feats: Tensor, neighbors: Map | Tensor) -> Tensor:
    """Each channel's maximum over a row's neighbours. Of equal values, the lowest tap gets the gradient.

    Args:
        feats: [input rows, channels].
        neighbors: A Map, or integers of [output rows, taps].

    Returns:
        [output rows, channels]. A row without neighbours gets 0.

    Raises:
        ValueError: A shape or a device does not fit.
    """
    out: Tensor = ops.sparse_pool.default(feats, *map_arguments(neighbors, feats), False, False)[0]
    return out


def sparse_avg_pool(feats: Tensor, neighbors: Map | Tensor) -> Tensor:
    """Each channel's mean over the neighbours that exist.

    Args:
        feats: [input rows, channels].
        neighbors: A Map, or integers of [output rows, taps].

    Returns:
        [output rows, channels]. A row without neighbours gets 0.

    Raises:
        ValueError: A shape or a device does not fit.
    """
    out: Tensor = ops.sparse_pool.default(feats, *map_arguments(neighbors, feats), True, False)[0]
    return out
