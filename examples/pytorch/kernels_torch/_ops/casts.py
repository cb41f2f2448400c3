"""Brings a call's tensors to the types that a kernel takes. One that is not floating-point is left for it to refuse."""

from typing import TypeVar

import torch
from torch import Tensor

Optional = TypeVar("Optional", Tensor, Tensor | None)


def cast(tensor: Optional, dtype: torch.dtype) -> Optional:
    if tensor is None or tensor.dtype == dtype or not tensor.is_floating_point():
        return tensor
    return tensor.to(dtype)


def copy_back(tensor: Tensor | None, updated: Tensor | None) -> None:
    """Finishes an update in place, if `cast` made a copy for it."""
    if tensor is not None and updated is not None and updated is not tensor:
        tensor.detach().copy_(updated.detach())


def widest(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """The type that holds all their values."""
    dtype = first.dtype
    for tensor in others:
        if tensor is not None and tensor.dtype != dtype and tensor.is_floating_point():
            dtype = torch.promote_types(dtype, tensor.dtype)
    return dtype


def is_autocast(tensor: Tensor) -> bool:
    if (
        not torch.compiler.is_dynamo_compiling() and not torch._C._is_any_autocast_enabled()
    ):  # which answers much sooner
        return False
    return not tensor.is_meta and torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")


def autocast(tensor: Optional) -> Optional:
    """The tensor as `torch.autocast`, which is on, would give it to a convolution."""
    if tensor is None or tensor.dtype == torch.float64:
        return tensor
    return cast(tensor, torch.get_autocast_dtype(tensor.device.type))
