"""The layers."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any

import torch
from torch import Tensor, nn

from ... import nn as own
from ...nn._modules import Norm
from ...nn._sequence import Step, known, pair_of
from ...nn._sync import SYNCHRONISED
from ...sparse.grouping import sample_norm
from .._sizes import make_ntuple
from ..tensor import SparseTensor
from . import functional

__all__ = ["BatchNorm", "Conv3d", "GlobalAvgPool", "GlobalMaxPool", "GroupNorm", "LeakyReLU", "ReLU", "SparseCrop"]


class Conv3d(nn.Module):
    """`functional.conv3d`, with the parameters `kernel` and `bias`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = make_ntuple(kernel_size, 3), make_ntuple(stride, 3)
        self.dilation, self.transposed, self.kernel_volume = dilation, transposed, prod(self.kernel_size)
        if min(*self.kernel_size, *self.stride) < 1:
            raise ValueError(f"Conv3d: kernel_size and stride must be positive, but are {kernel_size} and {stride}")
        taps = (self.kernel_volume,) if self.kernel_volume > 1 else ()
        self.kernel = nn.Parameter(torch.empty(*taps, in_channels, out_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    bias: Tensor | None

    def reset_parameters(self) -> None:
        bound = 1 / sqrt((self.out_channels if self.transposed else self.in_channels) * self.kernel_volume)
        for parameter in (self.kernel, self.bias):
            if parameter is not None:
                parameter.data.uniform_(-bound, bound)

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_size}, stride={self.stride}, transposed={self.transposed}"
        return f"{self.in_channels}, {self.out_channels}, {window}"

    def forward(self, input: SparseTensor) -> SparseTensor:
        kernel, bias = pair_of(self, self._parameters, "kernel")
        return functional.conv3d(input, kernel, self.kernel_size, bias, self.stride, self.dilation, self.transposed)


class _OnFeatures(nn.Module):
    def forward(self, input: SparseTensor) -> SparseTensor:
        return input._with(super().forward(input.feats))


class _NormOnFeatures(_OnFeatures, Norm):
    def _join(self, later: Sequence[Any]) -> tuple[Step, int] | None:
        return super()._join(later) if later and isinstance(later[0], _OnFeatures) else None

    def _activated(self, x: Any, *activation: Any) -> Any:
        return x._with(super()._activated(x.feats, *activation))


@known
class BatchNorm(_NormOnFeatures, own.BatchNorm1d):  # type: ignore[misc]
    """`torch.nn.BatchNorm1d` on the features, with our kernels."""


@known
class SyncBatchNorm(_NormOnFeatures, own.SyncBatchNorm):  # type: ignore[misc]
    """What `convert_sync_batchnorm` makes of a BatchNorm."""


SYNCHRONISED[_NormOnFeatures] = SyncBatchNorm


@known
class ReLU(_OnFeatures, nn.ReLU):  # type: ignore[misc]
    """`torch.nn.ReLU` on the features."""


@known
class LeakyReLU(_OnFeatures, nn.LeakyReLU):  # type: ignore[misc]
    """`torch.nn.LeakyReLU` on the features."""


class GroupNorm(nn.GroupNorm):
    """Statistics for each sample, over its rows and a group's channels."""

    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        samples, group_channels = input._known_voxels().samples(), self.num_channels // self.num_groups
        return input._with(sample_norm(input.feats, samples, self.weight, self.bias, group_channels, self.eps))


class GlobalAvgPool(nn.Module):
    """`functional.global_avg_pool`."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    """`functional.global_max_pool`."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)


class SparseCrop(nn.Module):
    """`functional.spcrop`."""

    def __init__(self, coords_min: Any = None, coords_max: Any = None) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
