"""BatchNorm in training, with a residual and ReLU, and LayerNorm with SiLU. A backward pass gives every gradient."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import kernels_torch

from .case import OURS, Case, Contenders, Work, forward_or_backward, normal

BATCH_SHAPES = [(1073632, 32), (1073632, 96), (100798, 16), (16000, 256)]
LAYER_SHAPES = [(606294, 128), (1073632, 32)]


def _contenders(over_rows: bool, backward: bool, dtype: torch.dtype, rows: int, channels: int) -> Contenders:
    x, residual, dy = (normal(rows, channels, dtype=dtype) for _ in range(3))
    if over_rows:
        ours, theirs = kernels_torch.nn.BatchNorm1d(channels), nn.BatchNorm1d(channels)
        # PyTorch rounds before it adds, which moves some values across ReLU's kink. Those get no gradient.
        dy *= (theirs(x).detach() + residual).abs() > 0.02
        return _of(backward, [x, residual], dy, ours, "relu", theirs, lambda x, skip: (theirs(x) + skip).relu())
    layer = nn.LayerNorm(channels, dtype=dtype)
    own = kernels_torch.nn.LayerNorm(channels, dtype=dtype)
    return _of(backward, [x], dy, own, "silu", layer, lambda x: functional.silu(layer(x)))


def _of(
    backward: bool,
    matrices: list[Tensor],
    dy: Tensor,
    ours: nn.Module,
    activation: str,
    theirs: nn.Module,
    formula: Callable[..., Tensor],
) -> Contenders:
    inputs = [matrix.requires_grad_() for matrix in matrices]

    def through(layer: Callable[..., Tensor], norm: nn.Module) -> Work:
        return forward_or_backward(backward, lambda: [layer(*inputs)], [*inputs, *norm.parameters()], [dy])

    return {
        OURS: lambda: through(partial(ours, activation=activation), ours),
        "PyTorch": lambda: through(formula, theirs),
        "torch.compile": lambda: through(torch.compile(formula), theirs),
    }


def cases() -> Iterator[Case]:
    for kind, shapes in (("batch", BATCH_SHAPES), ("layer", LAYER_SHAPES)):
        for direction in ("forward", "backward"):
            for rows, channels in shapes:
                contenders = partial(
                    _contenders, kind == "batch", direction == "backward", torch.float16, rows, channels
                )
                yield Case(f"{kind}_norm_{direction}/f16/{rows}x{channels}", contenders)
