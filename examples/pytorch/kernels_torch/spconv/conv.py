"""The convolutions."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._ops.casts import autocast, cast, is_autocast
from .._ops.library import ON_META
from ..nn._sequence import Activation, Joining, Step, is_plain, known, leading_activation, pair_of
from ..sparse.conv import convolve
from . import constants
from ._window import Sizes, WindowLayer
from .core import ConvAlgo, SparseConvTensor

_NO_NORM = (None, None, None, None, 0.0)
_NO_MAP = (None, None, ())


@known
class SparseConvolution(WindowLayer, Joining):
    """The base of every convolution. `weight` is [out_channels, *kernel_size, in_channels / groups].

    Args:
        ndim: One to three axes.
        in_channels, out_channels, groups, bias: As in `torch.nn.Conv3d`.
        kernel_size, stride, padding, dilation: As in PyTorch, for all axes or for each.
        subm, transposed, inverse: The kind of layer.
        output_padding: Added to the output shape of a transposed layer.
        indice_key: Names the layer's map, for an inverse layer or for other submanifold ones.
        algo, fp32_accum, large_kernel_fast_algo, act_beta: Without effect. Sums are always in float32 or wider.
        record_voxel_count: Keeps the most rows that the layer has made, for `get_max_num_voxels`.
        act_type: A member of cumm's `gemm.Activation`, which is applied last.
        act_alpha: The slope of its LeakyReLU.
        name: Shown in errors.
        device, dtype: Of the parameters.

    Raises:
        ValueError: A size is out of range, a submanifold kernel is even, or `groups` does not divide the channels.
        NotImplementedError: `ndim` is above 3.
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
        window, kind = (kernel_size, stride, padding, dilation), (transposed, inverse, output_padding)
        super().__init__(ndim, window, subm, indice_key, algo, record_voxel_count, name, *kind)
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
        """Draws the weight and the bias again, as spconv does from the same seed."""
        bound = max(self.in_channels // self.groups * prod(self.kernel_size), 1) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups != 1 else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{groups}, bias={self.bias is not None}"

    def is_inverseable(self) -> bool:
        """Whether an inverse layer can lead back along this one's map."""
        return self.indice_key is not None and not self.subm

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        """The convolved tensor, with `out_channels`.

        Args:
            input: With `in_channels`, and as many axes as the layer.
            add_input: With the output's rows and channels. It is added before `act_type` is applied.

        Raises:
            ValueError: A shape does not fit, or the `indice_key` is in use for another window or for other rows.
        """
        out = self._slide(input, ())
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
            mean, variance = pair_of(norm, norm._buffers, "running_mean", "running_var")
            if mean is None:
                return None
            statistics, taken = (mean, variance, *pair_of(norm, norm._parameters), norm.eps), 1
        activation = leading_activation(later[taken:])
        taken += activation is not None
        epilogue = (*statistics, None, *(activation or Activation()))
        return (lambda x: self._slide(x, epilogue), taken) if taken else None

    def _slide(self, input: SparseConvTensor, epilogue: tuple[Any, ...]) -> SparseConvTensor:
        """`epilogue` is what the operator sparse_conv takes after the groups."""
        try:
            features = self._features_of(input, self.in_channels)
            if is_autocast(features):
                features = autocast(features)
            if self.conv1x1:
                out = input.replace_feature(self._multiply(features, epilogue))
                if self.transposed:
                    out.spatial_shape = self._out_shape(input.spatial_shape)
                return out
            layer, groups = (features, *pair_of(self, self._parameters)), self.groups
            options = (constants.SPCONV_ALLOW_TF32, groups, *epilogue)
            depthwise = 1 < groups == self.in_channels == self.out_channels
            reader = layer[:2] if groups == 1 or depthwise else None
            return self._over_map(
                input, lambda used: convolve(*layer, *used._arguments, *options), not depthwise, reader
            )
        except (ValueError, TypeError) as error:
            raise self._named(error) from None

    def _multiply(self, features: Tensor, epilogue: tuple[Any, ...]) -> Tensor:
        """spconv reads the memory of such a weight as [in, out], without transposing it. Checkpoints depend on that.

        It has no groups, so their weights are in the usual order.
        """
        # Choosing a cuBLAS kernel for each new number of rows takes the host longer than our whole call.
        if epilogue or self.groups != 1 or (features.is_cuda and not (self.training or torch.is_grad_enabled())):
            weight = self.weight.reshape(self.in_channels if self.groups == 1 else self.out_channels, 1, -1)
            weight = weight.transpose(0, 2) if self.groups == 1 else weight
            out: Tensor = convolve(features, weight, self.bias, *_NO_MAP, None, self.groups, *epilogue)
            return out
        matrix = cast(self.weight.reshape(self.in_channels, self.out_channels), features.dtype)
        bias: Tensor | None = self.bias
        if (matrix.is_meta or (bias is not None and bias.is_meta)) and not features.is_meta:
            raise ValueError(f"{'weight' if matrix.is_meta else 'bias'} {ON_META}")  # mm gives garbage
        return features.mm(matrix) if bias is None else torch.addmm(cast(bias, features.dtype), features, matrix)


_OWN_FORWARD = SparseConvolution.forward  # export scripts replace it


class _Forward(SparseConvolution):
    """The arguments of every kind but the inverse."""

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
        """Args:
            in_channels, out_channels, groups, bias: As in `torch.nn.Conv3d`.
            kernel_size, stride, padding, dilation: As in PyTorch, for all axes or for each.
            indice_key: Names the layer's map, for an inverse layer or for other submanifold ones.
            algo, fp32_accum: Without effect.
            options: `record_voxel_count`, `act_type`, `act_alpha`, `name`, `device` and `dtype`, as in
                `conv.SparseConvolution`.

        Raises:
            ValueError: A size is out of range, a submanifold kernel is even, or `groups` does not divide the channels.
        """
        window = (kernel_size, stride, padding, dilation)
        options |= self._kind | {"indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(self._axes, in_channels, out_channels, *window, groups, bias, **options)


class _Submanifold(_Forward):
    _kind: ClassVar[dict[str, Any]] = {"subm": True}


class _Transposed(_Forward):
    _kind: ClassVar[dict[str, Any]] = {"transposed": True}


class _Inverse(SparseConvolution):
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
        """Args:
            in_channels, out_channels, bias: As in `torch.nn.Conv3d`.
            kernel_size: That of the strided layer.
            indice_key: That of the strided layer.
            algo, fp32_accum: Without effect.
            options: `record_voxel_count`, `act_type`, `act_alpha`, `name`, `device` and `dtype`, as in
                `conv.SparseConvolution`.

        Raises:
            ValueError: A size is out of range, a submanifold kernel is even, or `groups` does not divide the channels.
        """
        options |= {"inverse": True, "indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(self._axes, in_channels, out_channels, kernel_size, bias=bias, **options)


class SparseConv1d(_Forward, axes=1):
    """A convolution on one axis onto every cell that a dense one would reach. It waits for the GPU once."""


class SparseConv2d(_Forward, axes=2):
    """A convolution on two axes onto every cell that a dense one would reach. It waits for the GPU once."""


class SparseConv3d(_Forward, axes=3):
    """A convolution on three axes onto every cell that a dense one would reach. It waits for the GPU once."""


class SparseConv4d(_Forward, axes=4):
    """It can be imported, but four axes are not supported: constructing it raises NotImplementedError."""


class SubMConv1d(_Submanifold, axes=1):
    """A convolution on one axis that keeps the rows and their order. It ignores `stride` and `padding`."""


class SubMConv2d(_Submanifold, axes=2):
    """A convolution on two axes that keeps the rows and their order. It ignores `stride` and `padding`."""


class SubMConv3d(_Submanifold, axes=3):
    """A convolution on three axes that keeps the rows and their order. It ignores `stride` and `padding`."""


class SubMConv4d(_Submanifold, axes=4):
    """It can be imported, but four axes are not supported: constructing it raises NotImplementedError."""


class SparseConvTranspose1d(_Transposed, axes=1):
    """A convolution on one axis onto every cell that a dense transposed one would reach."""


class SparseConvTranspose2d(_Transposed, axes=2):
    """A convolution on two axes onto every cell that a dense transposed one would reach."""


class SparseConvTranspose3d(_Transposed, axes=3):
    """A convolution on three axes onto every cell that a dense transposed one would reach."""


class SparseConvTranspose4d(_Transposed, axes=4):
    """It can be imported, but four axes are not supported: constructing it raises NotImplementedError."""


class SparseInverseConv1d(_Inverse, axes=1):
    """A convolution on one axis back onto the rows of the strided layer that has the same `indice_key`."""


class SparseInverseConv2d(_Inverse, axes=2):
    """A convolution on two axes back onto the rows of the strided layer that has the same `indice_key`."""


class SparseInverseConv3d(_Inverse, axes=3):
    """A convolution on three axes back onto the rows of the strided layer that has the same `indice_key`."""


class SparseInverseConv4d(_Inverse, axes=4):
    """It can be imported, but four axes are not supported: constructing it raises NotImplementedError."""
