"""What a tensor's `indice_dict` holds, so that each map is built once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def edits(indices: Tensor) -> int | None:
    """How often the tensor has been edited in place, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() or indices.is_inference() else indices._version


class Level:
    """The maps that start from one tensor of indices, by their windows. Layers find them here without any key."""

    def __init__(self, indices: Tensor | None = None) -> None:
        self.indices = indices
        self.edits = None if indices is None else edits(indices)
        self.maps: dict[tuple[Any, ...], Any] = {}

    def is_of(self, indices: Tensor) -> bool:
        return self.edits is not None and self.edits == edits(indices) and self.indices is indices

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the indices has another count of edits, so a copy of this starts empty."""
        return Level, ()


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
    neighbors: Tensor
    level: Level  # of the inputs
    inverse: Tensor | None = None  # built by the first inverse layer
