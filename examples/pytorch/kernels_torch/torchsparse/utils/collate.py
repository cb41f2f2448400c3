"""Joining samples into a batch."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..tensor import SparseTensor

__all__ = ["sparse_collate", "sparse_collate_fn"]


def sparse_collate(inputs: list[SparseTensor]) -> SparseTensor:
    """The rows of tensors with three columns of coordinates, in turn, each followed by its sample's number."""
    if any(each.stride != inputs[0].stride for each in inputs):
        raise ValueError(f"sparse_collate: the samples must have one stride, but have {[x.stride for x in inputs]}")
    coords = [functional.pad(torch.as_tensor(each.coords), (0, 1), value=batch) for batch, each in enumerate(inputs)]
    feats = [torch.as_tensor(each.feats) for each in inputs]
    return SparseTensor(torch.cat(feats), torch.cat(coords), inputs[0].stride)


def _joined(values: list[Any]) -> Any:
    if isinstance(values[0], (np.ndarray, torch.Tensor)):
        return torch.stack([torch.as_tensor(value) for value in values])
    return sparse_collate(values) if isinstance(values[0], SparseTensor) else sparse_collate_fn(values)


def sparse_collate_fn(inputs: list[Any]) -> Any:
    """For a DataLoader of dicts: it joins sparse tensors, stacks arrays, and lists all else."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {name: _joined([sample[name] for sample in inputs]) for name in inputs[0]}
