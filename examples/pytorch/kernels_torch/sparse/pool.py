"""Pooling over a neighbour map. A row without neighbours gets 0."""

import torch
from torch import Tensor

from .._ops.library import ops, register_shapes


def sparse_max_pool(feats: Tensor, neighbors: Tensor) -> Tensor:
    """Each channel's maximum over a row's neighbours. Of equal values, the lowest tap gets the gradient."""
    out: Tensor = ops.sparse_pool(feats, neighbors, False)[0]
    return out


def sparse_avg_pool(feats: Tensor, neighbors: Tensor) -> Tensor:
    """The mean of the neighbours that exist."""
    out: Tensor = ops.sparse_pool(feats, neighbors, True)[0]
    return out


def _forward_fake(feats: Tensor, neighbors: Tensor, average: bool, all_ties: bool = False) -> tuple[Tensor, Tensor]:
    rows, channels = neighbors.shape[0], feats.shape[1]
    return feats.new_empty(rows, channels), feats.new_empty(
        rows, 0 if average or all_ties else channels, dtype=torch.int32
    )


def _backward_fake(d_output: Tensor, neighbors: Tensor, chosen_taps: Tensor, in_rows: int, *_: object) -> Tensor:
    return d_output.new_empty(in_rows, d_output.shape[1])


register_shapes("sparse_pool", _forward_fake)
register_shapes("sparse_pool_backward", _backward_fake)
