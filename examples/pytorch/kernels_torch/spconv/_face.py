"""What `freeze` and `export_network` need to know of this interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..capture._face import FACES, Face, Parts
from ..capture._windows import map_along
from ..sparse.level import Level, Map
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


class _Spconv(Face):
    tensor = SparseConvTensor

    def parts(self, x: SparseConvTensor) -> Parts:
        return Parts(x.features, x.indices, [x.batch_size, *x.spatial_shape])

    def new_input(self, parts: Parts) -> SparseConvTensor:
        return SparseConvTensor(parts.features, parts.indices, parts.sizes[1:], parts.sizes[0])

    def describe(self, x: SparseConvTensor) -> tuple[dict[str, Any], dict[Any, Map]]:
        return {}, {key: data.map for key, data in x.indice_dict.items()}

    def new_output(self, parts: Parts, form: dict[str, Any], x: SparseConvTensor, sizes: list[int]) -> SparseConvTensor:
        out = self.new_input(parts)
        out.indice_dict = IndiceDict(x.indice_dict)
        if keys := form.get("keys"):
            root = Level(x.indices, sizes[0], sizes[1:])
            out.indice_dict.update((key, _LaterData(partial(_data, root, windows))) for key, windows in keys)
        return out

    def allows_tf32(self) -> bool:
        return constants.SPCONV_ALLOW_TF32


FACES.append(_Spconv())
