"""Dynamic Tanh."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.library import register_autograd, register_fake

from ._library import empty_gradients, in_their_places, ops


def dyt(x: Tensor, alpha: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, dim: int = -1) -> Tensor:
    """`gamma * tanh(alpha * x) + beta`, in the type of `x`.

    `alpha` has one element, and `gamma` and `beta` one for each index along `dim`. The three have the type of `x`,
    or are float32 beside a 16-bit one.
    """
    y: Tensor = ops.dyt(x, alpha, gamma, beta, dim)
    return y


def _backward_fake(
    dy: Tensor, x: Tensor, alpha: Tensor, gamma: Tensor | None, dim: int, wanted: Sequence[bool]
) -> list[Tensor]:
    shapes = (alpha.shape, [x.shape[dim]], [x.shape[dim]])
    return empty_gradients(x, [x.shape], wanted[:1]) + empty_gradients(alpha, shapes, wanted[1:])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, alpha, gamma, _, ctx.dim = inputs
    ctx.save_for_backward(x, alpha, gamma)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:4]
    return *in_their_places(ops.dyt_backward(dy.contiguous(), *ctx.saved_tensors, ctx.dim, wanted), wanted), None


register_fake("kernels_torch::dyt", lambda x, *_: x.new_empty(x.shape))
register_fake("kernels_torch::dyt_backward", _backward_fake)
register_autograd("kernels_torch::dyt", _backward, setup_context=_save)
