"""What a layer's output carries, so that each map is built once. The caller's own input carries nothing."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._ops.library import confirmed, ops

_hold_coords = ops.hold_coords.default
_keeps_maps = ops.keeps_maps.default
_compare_coords = ops.compare_coords.default
_await_changed_rows = ops.await_changed_rows.default

OTHER_ROWS = "its indice_key was made for other indices: rows have been moved or edited since"


def _edits(indices: Tensor) -> int | None:
    """How often the tensor has been edited in place, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() or indices.is_inference() else indices._version


class Indices:
    """A tensor of indices. Nobody can have edited it until it has been shown to code outside this package."""

    def __init__(self, tensor: Tensor, shown: bool) -> None:
        self.tensor, self.shown = tensor, shown or torch.compiler.is_compiling()

    def show(self) -> Tensor:
        if not self.shown:  # compiled code may assign nothing inside a checkpoint
            self.shown = True
        return self.tensor


class Level:
    """The maps that start from one set of indices. Layers find them here without any key."""

    def __init__(self, indices: Indices, distinct: bool = False) -> None:
        self.indices, self._edits = indices, _edits(indices.tensor)
        self.coords = confirmed(_hold_coords(indices.tensor, distinct))  # a private copy, which keeps submanifold maps
        self.strided: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}  # by window: private indices, and the map

    def is_surely_of(self, indices: Indices) -> bool:
        return self.indices is indices and not indices.shown

    def seems_of(self, indices: Indices) -> bool:
        """Whether it was made from this very tensor, and PyTorch has counted no edit since."""
        tensor = indices.tensor
        return self.indices.tensor is tensor and self._edits is not None and self._edits == _edits(tensor)

    def keeps_maps(self) -> bool:
        """False for a copy of the level, and on another stream or in another CUDA graph."""
        keeps: bool = _keeps_maps(self.coords)
        return keeps


class Comparison:
    """Of indices with a level's own copy. PyTorch counts no edit through `.data`, NumPy or an extension.

    It runs on the device. Queue the layer's work before asking for the answer, and the GPU is never idle.
    """

    def __init__(self, level: Level, indices: Indices) -> None:
        self._started = None
        if torch.compiler.is_compiling():
            torch._assert_async((indices.tensor == level.coords).all(), OTHER_ROWS)
        elif not level.is_surely_of(indices):
            self._started = _compare_coords(indices.tensor, level.coords)

    def found_changes(self) -> bool:
        return self._started is not None and _await_changed_rows(self._started) != 0


class IndiceDict(dict[Any, Any]):
    """Models hand this on to the tensors that they build themselves, so the level travels with it."""

    level: Level | None = None


@dataclass(eq=False)
class IndiceData:
    """What an `indice_key` names."""

    spatial_shape: list[int]
    out_spatial_shape: list[int]
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_subm: bool
    neighbors: Tensor  # for a submanifold layer, the level's `coords`
    level: Level
    out_level: Level
    inverse: Tensor | None = None  # built by the first inverse layer

    @property
    def indices(self) -> Tensor:
        return self.level.indices.show()

    @property
    def out_indices(self) -> Tensor:
        return self.out_level.indices.show()
