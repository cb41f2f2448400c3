"""Joining samples into a batch."""

import warnings
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor


def _tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.ascontiguousarray(values))


def batched_coordinates(coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> Tensor:
    """The samples' rows in turn, each after its sample's number. For an integer type they are rounded down."""
    samples = [_tensor(sample) for sample in coords]
    if any(sample.dim() != 2 or sample.shape[1] != samples[0].shape[1] for sample in samples) or not samples:
        raise ValueError(f"coords must be matrices with the same columns, but are {[list(s.shape) for s in samples]}")
    rows = [len(sample) for sample in samples]
    joined = torch.empty(sum(rows), samples[0].shape[1] + 1, dtype=dtype, device="cpu" if device is None else device)
    for batch, (sample, end) in enumerate(zip(samples, accumulate(rows), strict=True)):
        part = joined[end - len(sample) : end]
        part[:, 0] = batch
        part[:, 1:] = sample.floor() if sample.is_floating_point() and not dtype.is_floating_point else sample
    return joined


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """`batched_coordinates`, the joined features, and if given, the labels: joined too, if they are arrays."""
    if [len(each) for each in coords] != [len(each) for each in feats]:
        raise ValueError("sparse_collate: each sample must have as many coords as feats")
    device = coords[0].device if device is None and isinstance(coords[0], Tensor) else device
    joined = (batched_coordinates(coords, dtype, device), torch.cat([_tensor(each) for each in feats]))
    if labels is None:
        return joined
    are_arrays = isinstance(labels[0], (Tensor, np.ndarray))
    return *joined, torch.cat([_tensor(each) for each in labels]) if are_arrays else list(labels)


def batch_sparse_collate(data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> tuple[Any, ...]:
    """`sparse_collate` of samples that are each (coords, feats) or (coords, feats, labels)."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate` for a DataLoader. It leaves out the samples past a limit of points, and warns."""

    def __init__(self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        totals = accumulate(len(sample[0]) for sample in list_data)
        fitting = sum(self.limit_numpoints <= 0 or total <= self.limit_numpoints for total in totals)
        if fitting == 0:
            raise ValueError(f"SparseCollation: the first sample has more than {self.limit_numpoints} points")
        if fitting < len(list_data):
            warnings.warn(f"only {fitting} of {len(list_data)} samples fit {self.limit_numpoints} points", stacklevel=2)
        return batch_sparse_collate(list_data[:fitting], self.dtype, self.device)
