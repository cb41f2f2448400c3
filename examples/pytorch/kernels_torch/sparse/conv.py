"""Sparse convolution."""

import torch
from torch import Tensor

from .._ops.casts import autocast, cast, is_autocast, widest
from .._ops.library import ops
from .level import Map
from .maps import map_arguments

convolve = ops.sparse_conv.default


def sparse_conv(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: Map | Tensor,
    plan: Tensor | None = None,
    *,
    allow_tf32: bool | None = None,
    groups: int = 1,
) -> Tensor:
    """`out[i] = bias + sum over t of weight[:, t] @ feats[neighbors[i, t]]`, over any map.

    Args:
        feats: [input rows, in_channels].
        weight: [out_channels, taps, in_channels / groups], or with the kernel's sizes in the place of the taps.
        bias: [out_channels].
        neighbors: A Map, or integers of [output rows, taps]. An entry outside the rows of `feats` adds nothing, and
            many rows may read one input.
        plan: For a tensor of your own, the result of `sparse_conv_plan`.
        allow_tf32: Lets a float32 layer use TF32. By default, `torch.backends.cuda.matmul` decides.
        groups: Cuts both sets of channels into so many parts, as in `torch.nn.Conv3d`.

    Returns:
        [output rows, out_channels], in the type of `feats`.

    Raises:
        ValueError: A shape or a device does not fit, or `groups` does not divide the channels.
    """
    feats, dtype = input_and_result_type(feats, weight, bias)
    out: Tensor = convolve(feats, weight, bias, *map_arguments(neighbors, feats, plan), allow_tf32, groups)
    return cast(out, dtype)


def sparse_conv_fused(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: Map | Tensor | None,
    *,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 1e-5,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str = "none",
    leaky_slope: float = 0.01,
    allow_tf32: bool | None = None,
    groups: int = 1,
) -> Tensor:
    """`activation((sparse_conv(...) - mean) / sqrt(variance + eps) * scale + shift + residual)`, rounded once.

    Where a gradient is needed, SiLU and GELU take a second kernel. Where the norm's own tensors need one, every step
    after the convolution is PyTorch's operator.

    Args:
        feats: As in `sparse_conv`.
        weight: As in `sparse_conv`.
        bias: As in `sparse_conv`.
        neighbors: As in `sparse_conv`. With None it is a linear layer, whose `weight` has one tap.
        mean: [out_channels].
        variance: [out_channels]. Give it together with `mean`.
        eps: Added to the variance.
        scale: [out_channels].
        shift: [out_channels].
        residual: [output rows, out_channels].
        activation: "none", "relu", "leaky_relu", "silu" or "gelu".
        leaky_slope: The slope of "leaky_relu" below zero.
        allow_tf32: As in `sparse_conv`.
        groups: As in `sparse_conv`.

    Returns:
        [output rows, out_channels], in the type of `feats`.

    Raises:
        ValueError: A shape or a device does not fit, or the activation is unknown.
    """
    feats, dtype = input_and_result_type(feats, weight, bias, residual)
    epilogue = (mean, variance, scale, shift, eps, residual, activation, leaky_slope)
    out: Tensor = convolve(feats, weight, bias, *map_arguments(neighbors, feats), allow_tf32, groups, *epilogue)
    return cast(out, dtype)


def input_and_result_type(feats: Tensor, *others: Tensor | None) -> tuple[Tensor, torch.dtype]:
    """The operators bring their other tensors to the type of the features, which may round them only under autocast."""
    if is_autocast(feats):
        feats = autocast(feats)
        return feats, feats.dtype
    return cast(feats, widest(feats, *others)), feats.dtype
