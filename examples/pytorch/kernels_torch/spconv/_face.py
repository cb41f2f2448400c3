"""What `freeze` and `export_network` need to know of this interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..capture._face import FACES, Face
from ..capture._windows import map_along
from ..sparse.level import Level
from . import constants
from ._keys import IndiceData, IndiceDict
from .core import SparseConvTensor


class _LaterData:
    """An IndiceData whose map is built only if a layer asks for it."""

    def __init__(self, build: Callable[[], IndiceData]) -> None:
        self._build, self._data = build, None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._data = self._data or self._build()  # type: ignore[assignment]
        return getattr(self._data, name)


def _data(root: Level, windows: list[dict[str, Any]]) -> IndiceData:
    made = map_along(root, windows)
    kernel, stride, padding, dilation = map(list, made.window[:4])
    grids: Any = (made.in_level.grid, made.out_level.grid)
    return IndiceData(made, made.in_level is made.out_level, kernel, stride, padding, dilation, *grids)


def _maps_for(x: SparseConvTensor, sizes: list[int], keys: list[Any]) -> IndiceDict:
    known = IndiceDict(x.indice_dict)
    if keys:
        root = Level(x.indices, sizes[0], sizes[1:])
        known.update((key, _LaterData(partial(_data, root, windows))) for key, windows in keys)
    return known


def _named_maps(x: SparseConvTensor) -> dict[Any, Any]:
    return {key: data.map for key, data in x.indice_dict.items()}


FACES.append(Face(SparseConvTensor, _named_maps, _maps_for, lambda: constants.SPCONV_ALLOW_TF32))
