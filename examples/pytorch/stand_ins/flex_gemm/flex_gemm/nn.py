"""FlexGEMM's layers, in three dimensions. A `shape` is (N, X, Y, Z, C). As there, float uses TF32."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

import kernels_torch as kt
from kernels_torch.sparse.grouping import gather_rows

from .ops import NeighborCache

Sizes = int | Sequence[int]
Result = tuple[Tensor, Tensor, torch.Size, NeighborCache]


def _three(name: str, sizes: Sizes) -> tuple[int, ...]:
    found = (sizes,) * 3 if isinstance(sizes, int) else tuple(sizes)
    if len(found) != 3:
        raise NotImplementedError(f"{name} must be for three axes, but is {sizes}")
    return found


class _WithWeight(nn.Module):
    def _make_parameters(self, in_channels: int, out_channels: int, kernel_size: Sizes, bias: bool) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = _three("kernel_size", kernel_size)
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / sqrt(self.in_channels * prod(self.kernel_size))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)


class SubmanifoldConv3d(_WithWeight):
    """Its outputs are its inputs. `algorithm` has no effect."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        bias: bool = True,
        algorithm: str | None = None,
        allow_tf32: bool | None = None,
    ) -> None:
        super().__init__()
        self.dilation, self.algorithm, self.allow_tf32 = _three("dilation", dilation), algorithm, allow_tf32
        self._make_parameters(in_channels, out_channels, kernel_size, bias)

    def forward(
        self, feats: Tensor, coords: Tensor, shape: Any = None, neighbor_cache: NeighborCache | None = None
    ) -> tuple[Tensor, NeighborCache]:
        layer = (self.weight, self.bias, neighbor_cache.map if neighbor_cache else None, self.dilation)
        out, used = kt.sparse_submanifold_conv3d(
            feats, coords, (0, 0, 0), *layer, allow_tf32=self.allow_tf32 is not False
        )
        assert used is not None
        return out, NeighborCache(used)


class _Resampling(nn.Module):
    """A layer onto other voxels: those that it is given, or else all that its window reaches."""

    _transposed = False

    def _set_window(self, kernel_size: Sizes, stride: Sizes, padding: Sizes = 0, dilation: Sizes = 1) -> None:
        self.kernel_size, self.stride = _three("kernel_size", kernel_size), _three("stride", stride)
        self.padding, self.dilation = _three("padding", padding), _three("dilation", dilation)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        feats: Tensor,
        coords: Tensor,
        shape: Sequence[int],
        output_coords: Tensor | None = None,
        output_shape: Sequence[int] | None = None,
        neighbor_cache: NeighborCache | None = None,
    ) -> Result:
        name = type(self).__name__
        if coords.shape != (len(feats), 4) or len(shape) < 4:
            raise ValueError(f"{name}: coords must be [{len(feats)}, 4], and shape (N, X, Y, Z, C)")
        window = kt.Window(self.kernel_size, self.stride, self.padding, self.dilation, self._transposed)
        over = neighbor_cache.map if neighbor_cache else None
        if over is not None and over.window != window:
            raise ValueError(f"{name}: neighbor_cache was built for another layer, with the {over.window}")
        grid = None if output_shape is None else list(output_shape[1:4])
        if over is not None:
            grid, output_coords = (
                grid or over.out_level.grid,
                over.out_level.coords if output_coords is None else output_coords,
            )
        if over is None or not over.in_level.is_of(coords) or not over.out_level.is_of(output_coords):  # type: ignore[arg-type]
            level, grid = kt.Level(coords, shape[0], shape[1:4]), grid or window.out_grid(shape[1:4])
            over = (
                level.strided(*window[:4], transposed=window.transposed, out_grid=grid)
                if output_coords is None
                else level.onto(kt.Level(output_coords, shape[0], grid), *window[:4], transposed=window.transposed)
            )
        out = self._compute(feats, over)
        return out, over.out_level.coords, torch.Size([shape[0], *(grid or ()), out.shape[1]]), NeighborCache(over)


class _StridedConv(_Resampling, _WithWeight):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        bias: bool = True,
        algorithm: str | None = None,
        allow_tf32: bool | None = None,
    ) -> None:
        super().__init__()
        self.algorithm, self.allow_tf32 = algorithm, allow_tf32
        self._set_window(kernel_size, stride, padding, dilation)
        self._make_parameters(in_channels, out_channels, kernel_size, bias)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        return kt.sparse_conv(feats, self.weight, self.bias, over, allow_tf32=self.allow_tf32 is not False)


class SparseConv3d(_StridedConv):
    """As `torch.nn.Conv3d`, with a weight of [out, *kernel, in]."""


class SparseConvTranspose3d(_StridedConv):
    """As `torch.nn.ConvTranspose3d`, with a weight of [out, *kernel, in]."""

    _transposed = True


class SparsePool3d(_Resampling):
    """The "sum", "mean", "max" or "min" of the inputs that a window has."""

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, reduce: str = "mean"
    ) -> None:
        super().__init__()
        if reduce not in ("sum", "mean", "max", "min"):
            raise NotImplementedError(f"SparsePool3d: reduce must be sum, mean, max or min, but is {reduce}")
        self.reduce = reduce
        self._set_window(kernel_size, kernel_size if stride is None else stride, padding)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        if self.reduce in ("sum", "mean"):
            return kt.sparse_avg_pool(feats, over) if self.reduce == "mean" else gather_rows(feats, over.neighbors)
        return kt.sparse_max_pool(feats, over) if self.reduce == "max" else -kt.sparse_max_pool(-feats, over)


class SparseUpsample3d(_Resampling):
    """Gives each finer voxel the features of the one that holds it."""

    _transposed = True

    def __init__(self, scale_factor: Sizes, mode: str = "nearest", padding_mode: str = "normalize") -> None:
        super().__init__()
        if mode != "nearest":
            raise NotImplementedError(f"SparseUpsample3d: mode must be nearest, but is {mode}")
        self.scale_factor, self.mode, self.padding_mode = _three("scale_factor", scale_factor), mode, padding_mode
        self._set_window(scale_factor, scale_factor)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        return kt.sparse_avg_pool(feats, over)  # each output has at most one input


class SparsePixelShuffle3d(_Resampling):
    """Cuts each voxel's channels into a run for each of the finer voxels in it. z runs fastest."""

    _transposed = True

    def __init__(self, upscale_factor: Sizes) -> None:
        super().__init__()
        self.upscale_factor = _three("upscale_factor", upscale_factor)
        self._set_window(upscale_factor, upscale_factor)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        parents, taps = over.neighbors.max(1, keepdim=True)
        if feats.shape[1] % (volume := prod(self.upscale_factor)):
            raise ValueError(f"SparsePixelShuffle3d: {volume} must divide the channels, which are {feats.shape[1]}")
        return gather_rows(feats.reshape(len(feats) * volume, feats.shape[1] // volume), parents * volume + taps)


class SparsePixelUnshuffle3d(_Resampling):
    """The inverse of SparsePixelShuffle3d. A finer voxel that does not exist gives zeros."""

    def __init__(self, downscale_factor: Sizes) -> None:
        super().__init__()
        self.downscale_factor = _three("downscale_factor", downscale_factor)
        self._set_window(downscale_factor, downscale_factor)

    def _compute(self, feats: Tensor, over: kt.Map) -> Tensor:
        children = over.neighbors
        return gather_rows(feats, children.view(-1, 1)).view(len(children), children.shape[1] * feats.shape[1])


# FlexGEMM's classes for any number of axes. Here they take three.
SubmanifoldConv, SparseConv, SparseConvTranspose = SubmanifoldConv3d, SparseConv3d, SparseConvTranspose3d
SparsePool, SparseUpsample = SparsePool3d, SparseUpsample3d
SparsePixelShuffle, SparsePixelUnshuffle = SparsePixelShuffle3d, SparsePixelUnshuffle3d


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"flex_gemm.nn, as kernels_torch stands in for it, does not provide {name}")
