"""The convolutions."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._ops.casts import autocast, cast, is_autocast
from .._ops.library import ON_META, ops
from ..nn._sequence import Activation, Joining, Step, is_plain, known, leading_activation
from . import constants
from ._window import Sizes, WindowLayer
from .core import ConvAlgo, SparseConvTensor

_sparse_conv = ops.sparse_conv.default
_sparse_conv_fused = ops.sparse_conv_fused.default
_NO_NORM = (None, None, None, None, 0.0)
_NO_EPILOGUE = (*_NO_NORM, None, *Activation())


@known
class SparseConvolution(WindowLayer, Joining):
    """The base of every convolution. `weight` is [out_channels, *kernel_size, in_channels / groups].

    `algo`, `fp32_accum` and `large_kernel_fast_algo` have no effect: sums are always in float or wider.
    `act_type` is a member of cumm's `gemm.Activation`, which is applied last. `act_alpha` is LeakyReLU's slope.
    """

    act_type: Any = None
    act_alpha: float = 0
    act_beta: float = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.forward is _OWN_FORWARD:
            known(cls)

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            ndim,
            kernel_size,
            stride,
            padding,
            dilation,
            subm=subm,
            indice_key=indice_key,
            algo=algo,
            record_voxel_count=record_voxel_count,
            name=name,
            transposed=transposed,
            inverse=inverse,
            output_padding=output_padding,
        )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.fp32_accum = groups, fp32_accum
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.conv1x1 = prod(self.kernel_size) == 1 and (subm or prod(self.stride) == 1)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: groups must divide {in_channels} and {out_channels} channels, but is {groups}"
            )
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError(f"{type(self).__name__}: one tap with stride 1 takes no padding, but has {self.padding}")
        self.weight = nn.Parameter(
            torch.empty(out_channels, *self.kernel_size, in_channels // groups, device=device, dtype=dtype)
        )
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(out_channels, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = max(self.in_channels // self.groups * prod(self.kernel_size), 1) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups != 1 else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{groups}, bias={self.bias is not None}"

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        out = self._convolve(input, None)
        out = out if add_input is None else out + add_input
        return out if self.act_type is None else out.replace_feature(self._activate(out.features))

    def _activate(self, features: Tensor) -> Tensor:
        """By the member's name, so that cumm's own enumeration and the stand-in's both serve."""
        match getattr(self.act_type, "name", None):
            case "None_":
                return features
            case "ReLU":
                return features.relu()
            case "LeakyReLU":
                return nn.functional.leaky_relu(features, self.act_alpha)
            case "Sigmoid":
                return features.sigmoid()
        kinds = "None_, ReLU, LeakyReLU or Sigmoid of cumm.tensorview.gemm.Activation"
        raise self._named(ValueError(f"act_type must be {kinds}, but is {self.act_type!r}"))

    def _join(self, later: Sequence[Any]) -> tuple[Step, int] | None:
        """In inference, the epilogue stands for a BatchNorm with running statistics, and for an activation."""
        if self.training or torch.is_grad_enabled() or self.act_type is not None or not later:
            return None
        norm, taken = later[0], 0
        statistics: tuple[Any, ...] = _NO_NORM
        if isinstance(norm, nn.modules.batchnorm._BatchNorm) and is_plain(norm) and not norm.training:
            if (mean := norm.running_mean) is None:
                return None
            statistics, taken = (mean, norm.running_var, norm.weight, norm.bias, norm.eps), 1
        activation = leading_activation(later[taken:])
        taken += activation is not None
        epilogue = (*statistics, None, *(activation or Activation()))
        return (lambda x: self._convolve(x, epilogue), taken) if taken else None

    def _convolve(self, input: SparseConvTensor, epilogue: tuple[Any, ...] | None) -> SparseConvTensor:
        """`epilogue` is what the operator sparse_conv_fused takes after the map."""
        try:
            features = self._features_of(input)
            if features.shape[1] != self.in_channels:
                raise ValueError(f"features must have {self.in_channels} channels, but has {features.shape[1]}")
            if is_autocast(features):
                features = autocast(features)
            if self.conv1x1:
                out = input.replace_feature(self._multiply(features, epilogue))
                if self.transposed:
                    out.spatial_shape = self._out_shape(input.spatial_shape)
                return out
            return self._over_map(input, partial(self._gather, features, epilogue))
        except (ValueError, TypeError) as error:
            raise self._named(error) from None

    def _gather(self, features: Tensor, epilogue: tuple[Any, ...] | None, neighbors: Tensor) -> Tensor:
        layer, tf32 = (features, self.weight, self.bias, neighbors), constants.SPCONV_ALLOW_TF32
        window = (*self.kernel_size, *self.dilation) if self.subm else ()
        out: Tensor = (
            _sparse_conv(*layer, None, tf32, True, window, self.groups)
            if epilogue is None
            else _sparse_conv_fused(*layer, *epilogue, tf32, window, self.groups)
        )
        return out

    def _multiply(self, features: Tensor, epilogue: tuple[Any, ...] | None) -> Tensor:
        """spconv reads the memory of such a weight as [in, out], without transposing it. Checkpoints depend on that.

        It has no groups, so their weights are in the usual order.
        """
        if self.groups != 1:
            weight = self.weight.reshape(self.out_channels, 1, -1)
            grouped: Tensor = _sparse_conv_fused(
                features, weight, self.bias, None, *(epilogue or _NO_EPILOGUE), None, (), self.groups
            )
            return grouped
        if epilogue is not None:
            weight = self.weight.reshape(self.in_channels, 1, self.out_channels).transpose(0, 2)
            fused: Tensor = _sparse_conv_fused(features, weight, self.bias, None, *epilogue, None)
            return fused
        matrix = cast(self.weight.reshape(self.in_channels, self.out_channels), features.dtype)
        bias: Tensor | None = self.bias
        if (matrix.is_meta or (bias is not None and bias.is_meta)) and not features.is_meta:
            raise ValueError(f"{'weight' if matrix.is_meta else 'bias'} {ON_META}")  # mm gives garbage
        return features.mm(matrix) if bias is None else torch.addmm(cast(bias, features.dtype), features, matrix)


_OWN_FORWARD = SparseConvolution.forward  # export scripts replace it


class _Forward(SparseConvolution):
    """The arguments of every kind but the inverse."""

    _axes: ClassVar[int]
    _kind: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        options |= self._kind | {"indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(self._axes, in_channels, out_channels, *window, groups, bias, **options)


class _Submanifold(_Forward):
    """Keeps the rows and their order. It ignores `stride` and `padding`."""

    _kind: ClassVar[dict[str, Any]] = {"subm": True}


class _Transposed(_Forward):
    """Makes every cell that a dense transposed convolution would reach."""

    _kind: ClassVar[dict[str, Any]] = {"transposed": True}


class _Inverse(SparseConvolution):
    """Leads back to the rows of the strided layer that has the same `indice_key`."""

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str | None,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        options |= {"inverse": True, "indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(self._axes, in_channels, out_channels, kernel_size, bias=bias, **options)


class SparseConv1d(_Forward):
    _axes = 1


class SparseConv2d(_Forward):
    _axes = 2


class SparseConv3d(_Forward):
    _axes = 3


class SparseConv4d(_Forward):
    _axes = 4


class SubMConv1d(_Submanifold):
    _axes = 1


class SubMConv2d(_Submanifold):
    _axes = 2


class SubMConv3d(_Submanifold):
    _axes = 3


class SubMConv4d(_Submanifold):
    _axes = 4


class SparseConvTranspose1d(_Transposed):
    _axes = 1


class SparseConvTranspose2d(_Transposed):
    _axes = 2


class SparseConvTranspose3d(_Transposed):
    _axes = 3


class SparseConvTranspose4d(_Transposed):
    _axes = 4


class SparseInverseConv1d(_Inverse):
    _axes = 1


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    _axes = 3


class SparseInverseConv4d(_Inverse):
    _axes = 4
