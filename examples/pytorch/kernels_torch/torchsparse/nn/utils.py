"""Helpers for layers of your own."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor

from ...sparse.lattice import times
from .._sizes import make_ntuple
from ..tensor import SparseTensor

__all__ = ["fapply", "get_kernel_offsets"]


def fapply(input: SparseTensor, fn: Callable[..., Tensor], *args: Any, **kwargs: Any) -> SparseTensor:
    """The tensor with `fn` of its features."""
    return input._with(fn(input.feats, *args, **kwargs))


def get_kernel_offsets(size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu") -> Tensor:
    """int32 of [taps, 3]. x runs fastest if the number of taps is odd, and else z."""
    sizes, steps = make_ntuple(size, 3), times(make_ntuple(stride, 3), make_ntuple(dilation, 3))
    axes = [[(k - (taps - 1) // 2) * step for k in range(taps)] for taps, step in zip(sizes, steps, strict=True)]
    offsets = [tap[::-1] for tap in product(*axes[::-1])] if prod(sizes) % 2 else list(product(*axes))
    return torch.tensor(offsets, dtype=torch.int32, device=device)
