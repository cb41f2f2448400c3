"""The norms' operators, and their shapes for tracing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops.library import empty_gradients, ops, register_shapes

batch_norm = ops.batch_norm.default
fixed_batch_norm = ops.fixed_batch_norm.default
_layer_norm = ops.layer_norm.default


def _sum_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    rms: bool = False,
    activation: str = "none",
    leaky_slope: float = 0.0,
) -> Tensor:
    """Without `eps`, it is the step of the type of sums, as in PyTorch's RMSNorm."""
    if x.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"the input's shape must end in the normalized_shape {list(shape)}, but is {list(x.shape)}")
    eps = torch.finfo(_sum_type(x)).eps if eps is None else eps
    y: Tensor = _layer_norm(x, weight, bias, len(shape), rms, eps, activation, leaky_slope)
    return y


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return layer_norm(input, normalized_shape, weight, None, eps, rms=True)


def _sums_fake(x: Tensor) -> Tensor:
    return x.new_empty(2 * x.shape[1] + 1, dtype=torch.float64)


def _batch_norm_fake(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty((2, x.shape[1]), dtype=_sum_type(x))


def _gradients_fake(x: Tensor, parameters: Sequence[Tensor | None], dims: int, wanted: Sequence[bool]) -> list[Tensor]:
    narrow = all(each is None or each.dtype == x.dtype for each in parameters)
    like = x if narrow else x.new_empty((), dtype=_sum_type(x))
    return empty_gradients(x, [x.shape], wanted[:1]) + empty_gradients(like, [x.shape[-dims:]] * 2, wanted[1:3])


def _batch_norm_backward_fake(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    saved: Tensor,
    fixed: bool,
    activation: str,
    leaky_slope: float,
    wanted: Sequence[bool],
    take_sums: bool = False,
    all_sums: Tensor | None = None,
) -> list[Tensor]:
    gradients = _gradients_fake(x, (weight, bias), 1, wanted) + empty_gradients(x, [x.shape], wanted[3:])
    return [*gradients, _sums_fake(x)] if take_sums else gradients


register_shapes("batch_norm", _batch_norm_fake)
register_shapes("fixed_batch_norm", _batch_norm_fake)
register_shapes("batch_norm_sums", _sums_fake)
register_shapes("batch_norm_backward", _batch_norm_backward_fake)
register_shapes("layer_norm", lambda x, *_: x.new_empty(x.shape))
register_shapes(
    "layer_norm_backward",
    lambda dy, x, weight, bias, dims, *rest: _gradients_fake(x, (weight, bias), dims, rest[-1]),
)
