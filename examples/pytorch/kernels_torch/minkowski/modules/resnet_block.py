"""Residual blocks, with the names of MinkowskiEngine's checkpoints."""

from torch import nn

from .._conv import MinkowskiConvolution
from .._norms import MinkowskiBatchNorm
from .._rowwise import MinkowskiReLU
from .._tensor import SparseTensor


class _Residual(nn.Module):
    expansion = 1
    _kernels: tuple[int, ...]  # the first of 3 has the stride

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        widths = [inplanes, *[planes] * (len(self._kernels) - 1), planes * self.expansion]
        for i, kernel in enumerate(self._kernels):
            window = (kernel, stride if i == self._kernels.index(3) else 1, dilation if kernel == 3 else 1)
            self.add_module(
                f"conv{i + 1}", MinkowskiConvolution(widths[i], widths[i + 1], *window, dimension=dimension)
            )
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu, self.downsample = MinkowskiReLU(inplace=True), downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = x
        for i in range(1, len(self._kernels) + 1):
            out = getattr(self, f"norm{i}")(getattr(self, f"conv{i}")(out if i == 1 else self.relu(out)))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)  # type: ignore[no-any-return]


class BasicBlock(_Residual):
    """Two convolutions of 3 taps on each axis."""

    _kernels = (3, 3)


class Bottleneck(_Residual):
    """One such convolution between two of a single tap. Its result has four times the `planes`."""

    expansion, _kernels = 4, (1, 3, 1)
