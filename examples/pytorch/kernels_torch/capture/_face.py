"""What recording and running a network need to know of another library's interface. Each face adds its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ._graph import Rows

SparseTensor = Any  # of a face


class Face(NamedTuple):
    tensor: type  # takes and has `features`, `indices`, `spatial_shape` and `batch_size`
    layer: Any  # of the modules whose method `_slide` is one step of a network
    translate: Callable[..., Rows]  # from the watcher, such a module, its input and its output
    allows_tf32: Callable[[], bool]


FACES: list[Face] = []


def face_of(tensor: object, name: str) -> Face:
    for face in FACES:
        if isinstance(tensor, face.tensor):
            return face
    kinds = [f"{kind.__module__}.{kind.__name__}" for kind in (type(tensor), *(face.tensor for face in FACES))]
    raise TypeError(f"{name} must be a {' or a '.join(kinds[1:])}, but is a {kinds[0]}")
