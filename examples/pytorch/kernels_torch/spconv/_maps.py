"""What a tensor's `indice_dict` holds, so that each map is built once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._library import confirmed, ops

_hold_coords = ops.hold_coords.default
_keeps_maps = ops.keeps_maps.default


def edits(indices: Tensor) -> int | None:
    """How often the tensor has been edited in place, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() or indices.is_inference() else indices._version


class Level:
    """The maps that start from one tensor of indices. Layers find them here without any key."""

    def __init__(self, indices: Tensor) -> None:
        self.indices = indices
        self.edits = edits(indices)
        self.coords = confirmed(_hold_coords(indices))  # a private copy, which keeps the submanifold maps
        self.strided: dict[tuple[Any, ...], tuple[int | None, Tensor, Tensor]] = {}

    def is_of(self, indices: Tensor) -> bool:
        """False also for a copy of the level, and on another stream or in another CUDA graph."""
        unedited = self.edits is not None and self.edits == edits(indices) and self.indices is indices
        return unedited and _keeps_maps(self.coords)


class IndiceDict(dict[Any, Any]):
    """Models hand this on to the tensors that they build themselves, so the level travels with it."""

    level: Level | None = None


@dataclass(eq=False)
class IndiceData:
    """What an `indice_key` names."""

    indices: Tensor
    out_indices: Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_subm: bool
    neighbors: Tensor  # for a submanifold layer, the level's `coords`
    level: Level  # of the inputs
    inverse: Tensor | None = None  # built by the first inverse layer
