"""What `freeze` and `export_network` need to know of this interface."""

import json
from typing import Any

import torch

from ..capture._common import ExportError
from ..capture._face import FACES, Face, Parts
from ..capture._lattices import lattice_along, sizes_in
from ..sparse.lattice import LaterLattice, Lattice
from ..sparse.level import Level, Map
from ._manager import CoordinateManager, CoordinateMapKey
from ._tensor import SparseTensor


class _Minkowski(Face):
    """A transposed layer looks for the sets that have no name, so an output's manager has those of the eager model."""

    tensor = SparseTensor

    def parts(self, x: SparseTensor) -> Parts:
        return Parts(x._F, x._voxels.cells, [])

    def input_parts(self, x: SparseTensor) -> Parts:
        first = ((1,) * x.D, "")
        if x.coordinate_map_key._value() != first or any(key != first and not key[1] for key in x._manager._given):
            raise ValueError("the input must have the tensor stride 1, and a coordinate manager of its own")
        return self.parts(x)

    def new_input(self, parts: Parts) -> SparseTensor:
        manager = CoordinateManager(parts.indices.shape[1] - 1)
        ones = (1,) * manager.D
        key = manager._add(Lattice(Level(parts.indices), ones), ones, is_given=True)
        return SparseTensor(parts.features, None, 1, key, manager)

    def describe(self, x: SparseTensor) -> tuple[dict[str, Any], dict[Any, Map]]:
        coarser = {
            stride: own.made_by for (stride, name), own in x._manager._sets.items() if max(stride) > 1 and not name
        }
        maps = {json.dumps(stride): made for stride, made in coarser.items() if made is not None}
        if len(maps) < len(coarser):
            raise ExportError("it leaves voxels in its output's manager that no strided layer has made")
        stride, name = x.coordinate_map_key._value()
        return {"face": "minkowski", "stride": list(stride), "unit": list(x._voxels.unit), "name": name}, maps

    def new_output(self, parts: Parts, form: dict[str, Any], x: SparseTensor, sizes: list[int]) -> SparseTensor:
        stride, unit = (sizes_in(form, "minkowski", field) for field in ("stride", "unit"))
        manager, key = x._manager, (stride, str(form.get("name", "")))
        for known, windows in form.get("keys", []):
            manager._sets.setdefault((tuple(json.loads(known)), ""), lattice_along(x._voxels, windows))
        if (there := manager._sets.get(key)) is x._voxels:
            return x._with(parts.features)
        if isinstance(there, LaterLattice) and "level" not in vars(there):
            there.level = Level(parts.indices)
        elif there is None or there.unit != unit or not torch.equal(there.cells, parts.indices):
            return x._with(parts.features, manager._add(Lattice(Level(parts.indices), unit), *key))
        return x._with(parts.features, CoordinateMapKey(*key))


FACES.append(_Minkowski())
