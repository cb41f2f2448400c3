"""What exporting and running a network need to know of another library's interface. Each face adds its own."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..sparse.level import Map

SparseTensor = Any  # of a face


class Parts(NamedTuple):
    features: Tensor
    indices: Tensor  # with the batch first. Without a grid, they are the handle of a level
    sizes: list[Any]  # the batches and the grid; empty without a grid


class Face(ABC):
    tensor: type

    @abstractmethod
    def parts(self, x: SparseTensor) -> Parts: ...

    def input_parts(self, x: SparseTensor) -> Parts:
        """Raises ValueError unless the layers would treat it as one from `new_input`."""
        return self.parts(x)

    @abstractmethod
    def new_input(self, parts: Parts) -> SparseTensor: ...

    @abstractmethod
    def describe(self, x: SparseTensor) -> tuple[dict[str, Any], dict[Any, Map]]:
        """Of an output: more fields for its place in a file, and the maps that layers have left in it."""

    @abstractmethod
    def new_output(self, parts: Parts, form: dict[str, Any], x: SparseTensor, sizes: list[int]) -> SparseTensor:
        """From those fields and its `keys`, the input, and the batches and the grid that the model gives that."""

    def allows_tf32(self) -> bool:
        return bool(torch.backends.cuda.matmul.allow_tf32)


FACES: list[Face] = []


def face_of(tensor: object, name: str) -> Face:
    for face in FACES:
        if isinstance(tensor, face.tensor):
            return face
    kinds = [f"{kind.__module__}.{kind.__name__}" for kind in (type(tensor), *(face.tensor for face in FACES))]
    raise TypeError(f"{name} must be a {' or a '.join(kinds[1:])}, but is a {kinds[0]}")
