"""What exporting and running a network need to know of another library's interface. Each face adds its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..sparse.level import Map

SparseTensor = Any  # of a face


class Face(NamedTuple):
    tensor: type  # takes and has `features`, `indices`, `spatial_shape` and `batch_size`
    named_maps: Callable[[SparseTensor], dict[Any, Map]]  # that layers have left in a tensor
    # An output's `indice_dict`, from the input, the batches and the grid that the model gives it, and a file's keys.
    maps_for: Callable[[SparseTensor, list[int], Any], Any]
    allows_tf32: Callable[[], bool]


FACES: list[Face] = []


def face_of(tensor: object, name: str) -> Face:
    for face in FACES:
        if isinstance(tensor, face.tensor):
            return face
    kinds = [f"{kind.__module__}.{kind.__name__}" for kind in (type(tensor), *(face.tensor for face in FACES))]
    raise TypeError(f"{name} must be a {' or a '.join(kinds[1:])}, but is a {kinds[0]}")
