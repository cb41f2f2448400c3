"""A set of voxels, and the maps that start from it. This module alone decides whether a map is still valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._ops.casts import is_autocast
from .._ops.library import ops

Sizes = int | Sequence[int]
FirstLayer = tuple[int, int, bool]
Operands = tuple[Tensor, Tensor]  # the features and the weight of a convolution without groups, or a depthwise one

_hold_level = ops.hold_level.default
_keeps_maps = ops.keeps_maps.default


def stamp(tensor: Tensor) -> tuple[int, int] | None:
    """Differs for a copy of the tensor, and after each edit in place. None where PyTorch counts no edits."""
    return None if is_compiling() or tensor.is_inference() else (id(tensor), tensor._version)


def as_first_layer(reader: Operands | None, out_axis: int) -> FirstLayer | None:
    """What the plan of a map should know of the layer that builds it. `out_axis` is the weight's."""
    if reader is None or (reader[0].itemsize > 2 and not is_autocast(reader[0])):
        return None
    feats, weight = reader
    return feats.shape[-1], weight.shape[out_axis], weight.requires_grad and torch.is_grad_enabled()


class Window(NamedTuple):
    """Which cells the taps of a map join, as in PyTorch's convolutions.

    Args:
        kernel: The taps on each axis.
        stride: A number for each axis.
        padding: A number for each axis.
        dilation: A number for each axis.
        transposed: Whether it is the window of a transposed convolution.
    """

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool

    def out_grid(self, grid: Sequence[int]) -> list[int]:
        """The size of a dense convolution's result. It is below 1 where the window does not fit.

        Args:
            grid: The input's cells on each axis.
        """
        sizes = zip(grid, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        axes = [(size, s, 2 * p - d * (k - 1) - 1) for size, k, s, p, d in sizes]
        return [(size - 1) * s - extra if self.transposed else (size + extra) // s + 1 for size, s, extra in axes]


class Level:
    """A set of voxels. It owns a copy of their coordinates, and keeps the maps that start from them.

    Rows may share a coordinate. The lowest of them is their first row, and the only one that other rows read.

    Args:
        coords: Integers of [rows, 1 + axes]: a batch, and a cell on one to three axes.
        batches: The number of batches. Give it together with `grid`.
        grid: The cells on each axis. Without it, batches and cells may have any sign.

    Raises:
        ValueError: `coords` has another shape, or a value beyond int32; or only one of `batches` and `grid` is given.
        TypeError: `coords` does not hold integers.
    """

    def __init__(
        self,
        coords: Tensor,
        batches: int | None = None,
        grid: Sequence[int] | None = None,
        *,
        _held: Tensor | None = None,
    ) -> None:
        if (batches is None) != (grid is None):
            raise ValueError("Level: batches and grid must be given together")
        self.batches, self.grid = batches, None if grid is None else list(grid)
        self._held: Tensor = _hold_level(coords) if _held is None else _held
        self._coords, self._stamp = coords, stamp(coords)
        self._shown = _held is None or is_compiling()  # until then, nobody can have edited `_coords`
        self._kept: dict[Any, Any] = {}

    @property
    def coords(self) -> Tensor:
        """The tensor that it was made from, or the sorted int32 rows of a strided map. Editing it changes no map."""
        if not self._shown:  # compiled code may assign nothing inside a checkpoint
            self._shown = True
        return self._coords

    def is_of(self, coords: Tensor) -> bool:
        """Whether a tensor is the memory of the level's `coords`, and PyTorch has counted no edit of that since.

        It counts none through `.data` or NumPy, in a tensor that inference mode made, or in compiled code.

        Args:
            coords: Any tensor. Its values are not read.
        """
        own = self._coords
        if coords is not own and (is_compiling() or coords.device != own.device or not coords.is_set_to(own)):
            return False
        return self._stamp is None or stamp(own) in (None, self._stamp)

    def _is_surely_of(self, coords: Tensor, trust_counts: bool = False) -> bool:
        return coords is self._coords and (not self._shown or (trust_counts and self._stamp == (stamp(coords) or ())))

    def _compare(self, coords: Tensor, rule: str) -> Callable[[], bool]:
        """Starts to compare values on the device. The result says whether they differ: queue work before calling it.
        Compiled code cannot ask, and asserts `rule` instead."""
        if self._is_surely_of(coords):
            return bool
        if is_compiling():
            torch._assert_async(coords.eq(self._held).all(), rule)
            return bool
        started = ops.compare_coords.default(coords, self._held)
        return lambda: bool(ops.await_changed_rows.default(started))

    def _keeps_maps(self) -> bool:
        """False for a copy of the level, on another stream, in another CUDA graph, and in traced code."""
        return not (is_compiling() or torch._C._get_tracing_state()) and bool(_keeps_maps(self._held))

    def _keep(self, key: Callable[[], Any], build: Callable[[], Any]) -> Any:
        if not self._keeps_maps():
            return build()
        return self._kept.get(name := key()) or self._kept.setdefault(name, build())

    def _window(self, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool) -> Window:
        axes, sizes = self._held.shape[1] - 1, (kernel, stride, padding, dilation)
        k, s, p, d = [(size,) * axes if isinstance(size, int) else tuple(size) for size in sizes]
        return Window(k, s, p, d, transposed)

    def submanifold(
        self,
        kernel: Sizes = 3,
        dilation: Sizes = 1,
        *,
        share_repeats: bool = True,
        planned: bool = True,
        first_layer: FirstLayer | None = None,
    ) -> "Map":
        """The map whose outputs are its inputs. Each row has itself at the centre tap. It ignores the grid.

        Args:
            kernel: An odd size, for all axes or for each.
            dilation: For all axes or for each.
            share_repeats: Whether a row that repeats a coordinate has its first row's neighbours, or none.
            planned: Builds the plan now, and lets go of the neighbours, which halves the memory. Turn it off if only
                pooling or depthwise layers will read the map.
            first_layer: The input and output channels of the first convolution, if it has 16 bits, and whether it
                trains. Where that layer and one more of its width would repay them, the plan gets halos.
                Without `planned`, that layer is taken to be depthwise.

        Raises:
            ValueError: A size is even, is below 1, or is not given for each axis.
        """
        window = self._window(kernel, 1, 0, dilation, False)

        def build() -> Any:
            k, d, layer = window.kernel, window.dilation, [int(number) for number in first_layer or ()]
            neighbors, handle = ops.submanifold_map.default(self._held, k, d, share_repeats, planned, layer)
            return (self._held, handle, (*k, *d, int(share_repeats))) if planned else (neighbors, handle, ())

        return Map(self, self, window, self._keep(lambda: (window, share_repeats), build))

    def strided(
        self,
        kernel: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        transposed: bool = False,
        out_grid: Sequence[int] | None = None,
    ) -> "Map":
        """The map onto a new level, its `out_level`: every cell that a dense convolution would reach from these voxels.

        It waits for the GPU once, to learn their number. Rows outside the batches or the grid are left out, with a
        UserWarning. A level without a grid makes one without a grid, and leaves nothing out.

        Args:
            kernel: As in `torch.nn.Conv3d`, for all axes or for each.
            stride: Likewise.
            padding: Likewise.
            dilation: Likewise.
            transposed: Takes the window of `ConvTranspose3d` instead.
            out_grid: Replaces the size of the dense result.

        Raises:
            ValueError: A size is out of range or is not given for each axis; or without a grid, `out_grid` is given or
                the window reaches a cell beyond int32.
        """
        window, fresh = self._window(kernel, stride, padding, dilation, transposed), []

        def build() -> Any:
            held, coords, *made = ops.strided_map.default(self._held, self.batches, self.grid, *window, out_grid)
            fresh.append(coords)
            return held, {}, (*made, ())

        held, kept, arguments = self._keep(lambda: (window, *(out_grid or ())), build)
        if out_grid is None and self.grid is not None:
            out_grid = [max(size, 0) for size in window.out_grid(self.grid)]
        # Models edit coordinates in place, so each caller gets its own.
        out_level = Level(fresh[0] if fresh else held.clone(), self.batches, out_grid, _held=held)
        out_level._kept = kept
        return Map(self, out_level, window, arguments)

    def onto(
        self,
        out_level: "Level",
        kernel: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        transposed: bool = False,
        share_repeats: bool = True,
    ) -> "Map":
        """The map of a window onto a level that exists. It ignores both grids, and is built anew by each call.

        Args:
            out_level: The outputs, on the same device and with as many axes.
            kernel: As in `strided`.
            stride: As in `strided`.
            padding: As in `strided`.
            dilation: As in `strided`.
            transposed: As in `strided`.
            share_repeats: Whether an output that repeats a coordinate has its first row's neighbours, or none.

        Raises:
            ValueError: The levels do not fit each other, or a size is out of range.
        """
        window = self._window(kernel, stride, padding, dilation, transposed)
        made = ops.map_onto.default(self._held, out_level._held, *window, share_repeats)
        return Map(self, out_level, window, (*made, ()))


@dataclass(eq=False, repr=False)
class Map:
    """Which input row each tap of each output row reads. A Level makes it, and convolutions and pooling take it.

    It keeps the plans that its layers need, so they are built once. It cannot be edited, and is not for saving.

    Attributes:
        in_level: The voxels of the input rows.
        out_level: The voxels of the output rows.
        window: Its kernel, stride, padding and dilation.
    """

    in_level: Level
    out_level: Level
    window: Window
    _arguments: tuple[Any, ...]  # what the operators take: see map_argument in csrc/maps/used_map.hpp
    _inverse: "Map | None" = None

    @property
    def neighbors(self) -> Tensor:
        """A new int32 tensor of [output rows, taps]: the input row that each tap reads, or -1."""
        source, _, recipe = self._arguments
        made: Tensor = (
            ops.submanifold_map(source, self.window.kernel, self.window.dilation, recipe[-1], False)[0]
            if recipe
            else source.clone()
        )
        return made

    def inverse(self) -> "Map":
        """The map that leads back from the outputs to the inputs, with the same taps.

        Inputs that share a coordinate all get the same neighbours.
        """
        keeps = self.in_level._keeps_maps()
        if keeps and self._inverse is not None:
            return self._inverse
        source, handle, recipe = self._arguments
        made = ops.inverse_map.default(self.neighbors if recipe else source, handle, self.in_level._held, True)
        kernel, stride, padding, dilation, transposed = self.window
        back = Window(kernel, stride, padding, dilation, not transposed)
        inverse = Map(self.out_level, self.in_level, back, (*made, ()))
        if keeps:
            self._inverse = inverse
        return inverse
