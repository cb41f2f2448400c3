"""The norms' operators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops.library import ops

batch_norm = ops.batch_norm.default
fixed_batch_norm = ops.fixed_batch_norm.default
_layer_norm = ops.layer_norm.default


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
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    y: Tensor = _layer_norm(x, weight, bias, len(shape), rms, eps, activation, leaky_slope)
    return y


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return layer_norm(input, normalized_shape, weight, None, eps, rms=True)
