"""What `freeze` and `export_network` need to know of this interface."""

import json
from typing import Any

from ..capture._face import FACES, Face, Parts
from ..capture._lattices import lattice_along, sizes_in
from ..sparse.lattice import Lattice
from ..sparse.level import Level, Map
from ._voxels import Voxels
from .nn._conv import Downsampling, show_in_cmaps
from .tensor import SparseTensor

_ONES = (1, 1, 1)


class _TorchSparse(Face):
    tensor = SparseTensor

    def parts(self, x: SparseTensor) -> Parts:
        return Parts(x.feats, x._known_voxels().lattice().cells, [])

    def input_parts(self, x: SparseTensor) -> Parts:
        if x.stride != _ONES:
            raise ValueError(f"the input must have the stride 1, but has {x.stride}")
        return self.parts(x)

    def new_input(self, parts: Parts) -> SparseTensor:
        made = SparseTensor(parts.features, None)
        made._voxels = Voxels(None, Lattice(Level(parts.indices), _ONES))
        return made

    def describe(self, x: SparseTensor) -> tuple[dict[str, Any], dict[Any, Map]]:
        downwards = {
            key: pair.coarse.lattice().made_by for key, pair in x.kmaps.items() if isinstance(pair, Downsampling)
        }
        fields = {"face": "torchsparse", "stride": list(x.stride), "unit": list(x._voxels.lattice().unit)}
        return fields, {json.dumps(key): made for key, made in downwards.items() if made is not None}

    def new_output(self, parts: Parts, form: dict[str, Any], x: SparseTensor, sizes: list[int]) -> SparseTensor:
        out, root = x._with(parts.features), x._voxels
        out.stride, unit = (sizes_in(form, "torchsparse", field) for field in ("stride", "unit"))
        if unit != _ONES:
            out._voxels = out.kmaps[out.stride] = Voxels(None, Lattice(Level(parts.indices), unit))
        show_in_cmaps(out.cmaps, out.stride, out._voxels)
        for key, windows in form.get("keys", []):
            fine, coarse = (Voxels(None, lattice_along(root.lattice(), way)) for way in (windows[:-1], windows))
            window = tuple(map(tuple, json.loads(key)))
            out.kmaps[window] = Downsampling(fine if windows[:-1] else root, None, coarse)
            show_in_cmaps(out.cmaps, window[0], out.kmaps[window].fine)
        return out


FACES.append(_TorchSparse())
