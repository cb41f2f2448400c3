"""Dynamic Tanh."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.library import register_fake

from ._library import empty_gradients, ops
from ._types import cast, widest

_dyt = ops.dyt.default


def dyt(x: Tensor, alpha: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, dim: int = -1) -> Tensor:
    """`gamma * tanh(alpha * x) + beta`, in the type of `x` and its order in memory.

    `alpha` has one element, and `gamma` and `beta` one for each index along `dim`.
    """
    # The kernels take parameters in the type of x, or in float32 beside a 16-bit one.
    dtype = widest(x, alpha, gamma, beta)
    wide = cast(x, dtype) if dtype == torch.float64 else x
    y: Tensor = _dyt(wide, cast(alpha, dtype), cast(gamma, dtype), cast(beta, dtype), dim)
    return y if wide is x else y.to(x.dtype)


def _backward_fake(
    dy: Tensor, x: Tensor, alpha: Tensor, gamma: Tensor | None, dim: int, wanted: Sequence[bool]
) -> list[Tensor]:
    shapes = (alpha.shape, [x.shape[dim]], [x.shape[dim]])
    return ([torch.empty_like(x)] if wanted[0] else []) + empty_gradients(alpha, shapes, wanted[1:])


register_fake("kernels_torch::dyt", lambda x, *_: torch.empty_like(x))
register_fake("kernels_torch::dyt_backward", _backward_fake)
