"""Pooling over each batch. It is one operator, so that a graph shows it whole."""

import torch
from torch import Tensor
from torch.nn import functional

from .._ops.library import ops, python_operators


def global_pool(feats: Tensor, coords: Tensor, batches: int, grid: list[int], average: bool) -> Tensor:
    """[batches, channels]. A row outside the batches or the grid is refused."""
    if coords.shape[0] != feats.shape[0]:
        raise ValueError(f"features has {feats.shape[0]} rows, but indices has {coords.shape[0]}")
    pooled: Tensor = ops.global_pool.default(feats, coords, batches, grid, average)
    return pooled


def _pool(feats: Tensor, coords: Tensor, batches: int, grid: list[int], average: bool) -> Tensor:
    return (_means if average else _maxima)(feats, ops.batches_of(coords, batches, grid), batches)


def _maxima(feats: Tensor, of_rows: Tensor, batches: int) -> Tensor:
    values, rows = feats.detach(), feats.shape[0]
    places, shape = of_rows[:, None].expand_as(values), (batches, values.shape[1])
    largest = values.new_zeros(shape).scatter_reduce(0, places, values, "amax", include_self=False)
    wins = (values == largest.gather(0, places)) | values.isnan()
    candidates = torch.arange(rows, device=values.device)[:, None].where(wins, rows)
    winners = places.new_full(shape, rows).scatter_reduce(0, places, candidates, "amin")
    return functional.pad(feats, (0, 0, 0, 1)).gather(0, winners)


def _means(feats: Tensor, of_rows: Tensor, batches: int) -> Tensor:
    in_order, order = of_rows.sort(stable=True)
    offsets = torch.searchsorted(in_order, torch.arange(batches + 1, device=feats.device))
    rows = feats[order].to(torch.promote_types(feats.dtype, torch.float32))
    sums = torch.segment_reduce(rows, "sum", offsets=offsets, unsafe=True)
    return (sums / offsets.diff().clamp_min(1)[:, None]).to(feats.dtype)


python_operators.define(
    "global_pool(Tensor feats, Tensor coords, SymInt batches, SymInt[] grid, bool average) -> Tensor"
)
python_operators.impl("global_pool", _pool, "CompositeImplicitAutograd")
