"""Pooling over a neighbour map. A row without neighbours gets 0."""

import torch
from torch import Tensor
from torch.library import register_fake

from ._library import ops


def sparse_max_pool(feats: Tensor, neighbors: Tensor) -> Tensor:
    """Each channel's maximum over a row's neighbours. Of equal values, the lowest tap gets the gradient."""
    out: Tensor = ops.sparse_pool(feats, neighbors, False)[0]
    return out


def sparse_avg_pool(feats: Tensor, neighbors: Tensor) -> Tensor:
    """The mean of the neighbours that exist."""
    out: Tensor = ops.sparse_pool(feats, neighbors, True)[0]
    return out


def _forward_fake(feats: Tensor, neighbors: Tensor, average: bool) -> tuple[Tensor, Tensor]:
    rows, channels = neighbors.shape[0], feats.shape[1]
    return feats.new_empty(rows, channels), feats.new_empty(rows, 0 if average else channels, dtype=torch.int32)


def _backward_fake(d_output: Tensor, neighbors: Tensor, chosen_taps: Tensor, in_rows: int, average: bool) -> Tensor:
    return d_output.new_empty(in_rows, d_output.shape[1])


register_fake("kernels_torch::sparse_pool", _forward_fake)
register_fake("kernels_torch::sparse_pool_backward", _backward_fake)
