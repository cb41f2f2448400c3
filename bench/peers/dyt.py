"""DyT with gamma and beta. The backward pass gives all four gradients."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import kernels_torch

from .case import OURS, TYPES, Case, Contenders, Work, forward_or_backward, normal

SHAPES = [
    ("bf16", 4096, 4096),
    ("bf16", 16384, 8192),
    ("bf16", 25216, 768),
    ("bf16", 32768, 1152),
    ("bf16", 16, 4096),
    ("f32", 16384, 4096),
]


def _formula(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return gamma * torch.tanh(alpha * x) + beta


def _contenders(backward: bool, dtype: torch.dtype, rows: int, cols: int) -> Contenders:
    x, dy = (normal(rows, cols, dtype=dtype) for _ in range(2))
    inputs = [x, torch.full([1], 0.5, dtype=dtype), normal(cols, dtype=dtype), normal(cols, dtype=dtype)]
    for tensor in inputs:
        tensor.requires_grad_()

    def through(layer: Callable[..., Tensor]) -> Work:
        return forward_or_backward(backward, lambda: [layer(*inputs)], inputs, [dy])

    def liger() -> Work:
        from liger_kernel.ops.dyt import LigerDyTFunction

        return through(LigerDyTFunction.apply)

    return {
        OURS: lambda: through(kernels_torch.dyt),
        "torch.compile": lambda: through(torch.compile(_formula)),
        "liger-kernel": liger,
    }


def cases() -> Iterator[Case]:
    for direction in ("forward", "backward"):
        for type_name, rows, cols in SHAPES:
            contenders = partial(_contenders, direction == "backward", TYPES[type_name], rows, cols)
            yield Case(f"dyt_{direction}/{type_name}/{rows}x{cols}", contenders)
