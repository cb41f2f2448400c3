"""The convolutions."""

from math import sqrt

import torch
from torch import Tensor, nn

from ..nn._sequence import pair_of
from ..sparse.conv import sparse_conv
from ..sparse.lattice import convolve_taps_first
from ._kernel import KernelGenerator, Sizes
from ._tensor import SparseTensor
from ._window import Coordinates, WindowLayer


class _WithKernel(WindowLayer):
    in_channels: int
    out_channels: int
    bias: Tensor | None

    def _make_parameters(self, shape: tuple[int, ...], bias: bool) -> None:
        self.kernel = nn.Parameter(torch.empty(shape))
        self.register_parameter("bias", nn.Parameter(torch.empty(1, self.out_channels)) if bias else None)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        bound = 1 / sqrt(
            (self.out_channels if is_transpose else self.in_channels) * self.kernel_generator.kernel_volume
        )
        for parameter in (self.kernel, self.bias):
            if parameter is not None:
                parameter.data.uniform_(-bound, bound)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"

    def _weights(self) -> tuple[Tensor, Tensor | None]:
        kernel, bias = pair_of(self, self._parameters, "kernel")
        return kernel, None if bias is None else bias.view(-1)

    def _convolve(self, input: SparseTensor, coordinates: Coordinates, expands: bool, groups: int) -> SparseTensor:
        kernel, bias = self._weights()
        key, made = self._find(input, coordinates, expands, False, (input._F, kernel) if groups == 1 else None)
        if not isinstance(made, Tensor):
            return input._with(convolve_taps_first(input._F, kernel, bias, made, True, groups), key)
        return input._with(sparse_conv(input._F, kernel.permute(2, 0, 1), bias, made, groups=groups), key)

    def _require_input(self, input: SparseTensor) -> None:
        super()._require_input(input)
        if (channels := input._F.shape[1]) != self.in_channels:
            raise ValueError(f"{type(self).__name__}: the input must have {self.in_channels} channels, not {channels}")


class MinkowskiConvolutionBase(_WithKernel):
    """The base of the three full convolutions. `kernel` is [taps, in, out], or [in, out] for one tap and no stride."""

    _transposes = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: object = None,
        dimension: int | None = None,
    ) -> None:
        window = kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
        super().__init__(window, self._transposes)
        window.expand_coordinates = expand_coordinates
        self.in_channels, self.out_channels = in_channels, out_channels
        # In one dimension, MinkowskiEngine ignores the stride of a single tap, and its checkpoints say so.
        self.use_mm = window.kernel_volume == 1 and (max(window.kernel_stride) == 1 or self.dimension == 1)
        self._make_parameters((*(() if self.use_mm else (window.kernel_volume,)), in_channels, out_channels), bias)
        self.reset_parameters(self.is_transpose)

    def forward(self, input: SparseTensor, coordinates: Coordinates = None) -> SparseTensor:
        self._require_input(input)
        if not self.use_mm:
            return self._convolve(input, coordinates, self.kernel_generator.expand_coordinates, 1)
        kernel, bias = self._weights()
        return input._with(input._F.mm(kernel) if bias is None else torch.addmm(bias, input._F, kernel))


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """With a stride, its outputs are its inputs rounded down, whatever the kernel."""


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """Its outputs are the manager's finer voxels, if it has those; and else each input plus each tap."""

    _transposes = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """Its outputs are each input plus each tap, under a new key."""

    _transposes = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: object = None,
        dimension: int | None = None,
    ) -> None:
        window = (kernel_size, stride, dilation)
        super().__init__(in_channels, out_channels, *window, bias, kernel_generator, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(_WithKernel):
    """A depthwise convolution. `kernel` is [taps, channels]."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension), False)
        self.in_channels = self.out_channels = in_channels
        self._make_parameters((self.kernel_generator.kernel_volume, in_channels), bias)
        self.reset_parameters()

    def _weights(self) -> tuple[Tensor, Tensor | None]:
        kernel, bias = super()._weights()
        return kernel.unsqueeze(1), bias

    def forward(self, input: SparseTensor, coords: object = None) -> SparseTensor:
        """As in MinkowskiEngine, `coords` has no effect."""
        self._require_input(input)
        return self._convolve(input, None, False, self.in_channels)
