"""A layer's window, and the order of its taps."""

from collections.abc import Iterable
from itertools import product
from math import prod
from operator import index
from typing import Any

from torch import Tensor

from ..sparse.lattice import Axes, Taps, plain, times
from ._enums import RegionType

Sizes = Any  # a number, or one for each axis in a sequence, an array or a tensor


def require_dimension(dimension: int | None) -> int:
    if dimension is None or dimension < 1:
        raise ValueError(f"dimension must be given, as 1, 2 or 3, but is {dimension}")
    if dimension > 3:
        raise NotImplementedError(f"{dimension} dimensions are not supported, only one to three")
    return dimension


def per_axis(name: str, value: Sizes, dimension: int) -> Axes:
    listed = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    sizes = plain(value) if listed else (index(value),) * dimension
    if len(sizes) != dimension or min(sizes) < 1:
        raise ValueError(f"{name} must be {dimension} sizes from 1, but is {value}")
    return sizes


class KernelGenerator:
    """A window. On each axis an odd kernel is centred, and an even one starts at its row."""

    def __init__(
        self,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int | None = -1,
    ) -> None:
        self.dimension = require_dimension(dimension)
        self.kernel_size = list(per_axis("kernel_size", kernel_size, self.dimension))
        self.kernel_stride = list(per_axis("stride", stride, self.dimension))
        self.kernel_dilation = list(per_axis("dilation", dilation, self.dimension))
        self.region_type, self.expand_coordinates = RegionType(region_type), expand_coordinates
        has_offsets = region_offsets is not None and len(region_offsets) > 0
        if self.region_type == RegionType.CUSTOM or has_offsets or axis_types is not None:
            raise NotImplementedError("RegionType.CUSTOM, region_offsets and axis_types are not supported")
        self._is_cross = self.region_type == RegionType.HYPER_CROSS
        if self._is_cross and prod(self.kernel_size) % 2 == 0:
            raise ValueError(f"the kernel_size of a cross must be odd, but is {self.kernel_size}")
        self.kernel_volume = len(self._columns())
        self._signature = repr((self, self._is_cross))

    def _taps(self, tensor_stride: Axes) -> Taps:
        before = tuple([size // 2 * (size % 2) for size in self.kernel_size])
        return Taps(tuple(self.kernel_size), before, times(self.kernel_dilation, tensor_stride))

    def _columns(self) -> list[int]:
        """For each of MinkowskiEngine's taps, the column of our map."""
        sizes = self.kernel_size
        pitches = [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        if not self._is_cross:
            return [sum(times(tap[::-1], pitches)) for tap in product(*[range(size) for size in sizes[::-1]])]
        centre = prod(sizes) // 2
        arms = [[*range(1, size // 2 + 1), *range(-(size // 2), 0)] for size in sizes]
        return [centre, *(centre + step * pitch for arm, pitch in zip(arms, pitches, strict=True) for step in arm)]

    def __repr__(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.kernel_stride}, dilation={self.kernel_dilation}"
