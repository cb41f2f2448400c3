"""Voxels without a grid, for the libraries whose coarse coordinates stay in the units of the input's."""

from collections.abc import Callable, Sequence
from math import gcd
from operator import index
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._ops.library import ops
from .._versions import is_exporting
from .conv import sparse_conv
from .level import Level, Map, Operands, Window, as_first_layer

Axes = tuple[int, ...]
Made = TypeVar("Made")


class Taps(NamedTuple):
    """On each axis, tap k lies `(k - before) * step` from the output, or in a transposed layer, from the input."""

    kernel: Axes
    before: Axes
    step: Axes


def plain(sizes: Sequence[int]) -> Axes:
    """torch.compile makes a symbol of each size that it finds in an object, and a window or a key needs its value."""
    return tuple(map(index, sizes))


def times(first: Sequence[int], second: Sequence[int]) -> Axes:
    return tuple([a * b for a, b in zip(first, second, strict=True)])


def over(first: Sequence[int], second: Sequence[int]) -> Axes:
    return tuple([a // b for a, b in zip(first, second, strict=True)])


def common_unit(*all_sizes: Sequence[int]) -> Axes:
    return tuple([gcd(*sizes) for sizes in zip(*all_sizes, strict=True)])


def scaled(cells: Tensor, factors: Axes) -> Tensor:
    """A new tensor. The batches stay as they are."""
    if factors != factors[:1] * len(factors):
        return cells * cells.new_tensor((1, *factors))
    return cells.clone() if factors[0] == 1 else torch.cat([cells[:, :1], cells[:, 1:] * factors[0]], 1)


def distinct(coords: Tensor, stride: Axes) -> tuple[Level, Tensor, Tensor]:
    """The distinct `coords // stride`, as they first appear. Also the first row in each, and each row's, as columns."""
    held, kept_rows, row_voxels = ops.distinct_voxels.default(coords, stride)
    return Level(held, _held=held), kept_rows, row_voxels


class Lattice:
    """The voxels at `unit` times the coordinates of a level. No user's code gets those, so its maps stay valid."""

    made_by: Map | None = None  # in an export: the strided map that led here

    def __init__(self, level: Level, unit: Axes) -> None:
        self.level, self._unit = level, unit
        self._known: dict[Any, Any] = {}

    @property
    def unit(self) -> Axes:
        return plain(self._unit)

    @property
    def cells(self) -> Tensor:
        return self.level._held

    def coords(self) -> Tensor:
        return scaled(self.cells, self.unit)

    def keep(self, key: Any, build: Callable[[], Made]) -> Made:
        """`build()`, once for each key, where the level keeps its maps. A key must not hold a lattice."""
        if not self.level._keeps_maps():
            return build()
        if (found := self._known.get(key)) is None:
            found = self._known[key] = build()
        return found

    def in_unit(self, unit: Axes) -> Level:
        """The same voxels. `unit` divides its own."""
        if unit == self.unit:
            return self.level
        return self.keep(unit, lambda: Level(scaled(self.cells, over(self.unit, unit))))

    def require_multiples(self, stride: Axes) -> None:
        def has_others() -> bool:
            return bool(self.coords()[:, 1:].remainder(self.cells.new_tensor(stride)).any())

        if stride != self.unit and self.keep(("others", stride), has_others):
            raise ValueError(f"the coordinates must be multiples of their tensor stride {list(stride)}")

    def map_to(self, out: "Lattice", taps: Taps, transposed: bool, reader: Operands | None = None) -> Map:
        return self.keep((out.level, taps, transposed), lambda: self._build_map(out, taps, transposed, reader))

    def _build_map(self, out: "Lattice", taps: Taps, transposed: bool, reader: Operands | None) -> Map:
        if transposed and out is not self and out.level._keeps_maps():
            onward: Map | None = out._known.get((self.level, taps, False))
            if onward is not None and onward.out_level is self.level:
                return onward.inverse()
        fine, coarse = (out, self) if transposed else (self, out)
        unit = common_unit(fine.unit, coarse.unit, taps.step)
        level, window = fine.in_unit(unit), _window(unit, coarse.unit, taps, transposed)
        is_centred = all(k == 2 * before + 1 for k, before in zip(taps.kernel, taps.before, strict=True))
        if out is self and level is self.level and is_centred and not transposed:
            return level.submanifold(window.kernel, window.dilation, first_layer=as_first_layer(reader, -1))
        source, target = (coarse.level, level) if transposed else (level, coarse.level)
        return source.onto(target, *window[:4], transposed=transposed)

    def _made_with(self, level: Level, window: Window, unit: Axes, taps: Taps) -> "Lattice":
        made = level.strided(*window[:4], transposed=window.transposed)
        made.out_level._coords = made.out_level._held
        out = Lattice(made.out_level, unit)
        self.keep((out.level, taps, window.transposed), lambda: made)
        if is_exporting():
            out.made_by = made
        return out

    def coarser(self, own_stride: Axes, stride: Axes) -> "Lattice":
        """Rounds down to multiples of `own_stride * stride`. The voxels are sorted."""
        unit, ones = times(own_stride, stride), (1,) * len(stride)
        if own_stride != self.unit:  # a window over all the cells between would have too many taps
            return Lattice(distinct(self.cells, over(unit, self.unit))[0], unit).coarser(unit, ones)
        taps = Taps(stride, (0,) * len(stride), own_stride)
        return self._made_with(self.level, _window(self.unit, unit, taps, False), unit, taps)

    def reached(self, taps: Taps, unit: Axes | None = None) -> "Lattice":
        """Each voxel plus each tap, sorted. With `unit`, only the multiples of that."""
        fine = common_unit(self.unit, taps.step, unit or self.unit)
        if unit is None:
            return self._made_with(self.level, _window(fine, self.unit, taps, True), fine, taps)
        after = tuple([k - 1 - before for k, before in zip(taps.kernel, taps.before, strict=True)])
        mirrored = Taps(taps.kernel, after, taps.step)
        return self._made_with(self.in_unit(fine), _window(fine, unit, mirrored, False), unit, mirrored)

    def pruned(self, keep: Tensor) -> tuple["Lattice", Tensor, Tensor]:
        """Also the row that each voxel was, and each row's voxel or -1, as columns."""
        held, kept_rows, row_voxels = ops.prune_voxels.default(self.cells, keep)
        return Lattice(Level(held, _held=held), self.unit), kept_rows, row_voxels


class LaterLattice(Lattice):
    """One that is built only if a layer asks for it."""

    def __init__(self, build: Callable[[], Level], unit: Axes) -> None:
        self.build, self._unit, self._known = build, unit, {}

    def __getattr__(self, name: str) -> Any:
        if name != "level":
            raise AttributeError(name)
        self.level = self.build()
        return self.level


def _window(fine: Axes, coarse: Axes, taps: Taps, transposed: bool) -> Window:
    dilation = over(taps.step, fine)
    return Window(taps.kernel, over(coarse, fine), times(taps.before, dilation), dilation, transposed)


def convolve_taps_first(
    feats: Tensor, kernel: Tensor, bias: Tensor | None, over_map: Map, x_fastest: bool, groups: int = 1
) -> Tensor:
    """`kernel` is [taps, in_channels / groups, out_channels]. Its taps run along the last axis first, or the first."""
    sizes, shape = over_map.window.kernel, kernel.shape
    axes = len(sizes)
    stored, order = (sizes[::-1], range(axes - 1, -1, -1)) if x_fastest else (sizes, range(axes))
    weight = kernel.reshape(*stored, shape[-2], shape[-1]).permute(axes + 1, *order, axes)
    return sparse_conv(feats, weight, bias, over_map, groups=groups)
