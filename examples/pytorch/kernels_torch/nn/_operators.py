"""The norms' operators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops.library import ops

batch_norm = ops.batch_norm.default
fixed_batch_norm = ops.fixed_batch_norm.default
_layer_norm = ops.layer_norm.default


def eps_for(x: Tensor, eps: float | None) -> float:
    """Without `eps`, it is the step of the type of sums, as in PyTorch's RMSNorm."""
    return torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps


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
    if x.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"the input's shape must end in the normalized_shape {list(shape)}, but is {list(x.shape)}")
    y: Tensor = _layer_norm(x, weight, bias, len(shape), rms, eps_for(x, eps), activation, leaky_slope)
    return y
