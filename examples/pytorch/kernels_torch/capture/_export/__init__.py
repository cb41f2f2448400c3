"""From a model to what a network file holds. docs/internals/python_package.md says how it works."""

from contextlib import suppress
from functools import cache

import torch
from torch import nn

from ..._ops.library import Network
from ...sparse.level import Level
from .._common import ExportError, Recording, read_sizes
from .._face import Face, Parts, SparseTensor, face_of
from .._translate._links import Voxels
from .._translate._nodes import hint
from .._translate._regrouping import regrouped
from .._windows import map_along
from ._network import Translation
from ._outputs import Outputs
from ._trace import Fixed, trace


def record(model: nn.Module, example: SparseTensor) -> Recording:
    """The rows are always a symbol. So are the grid and the batches, unless the model needs their values."""
    face = face_of(example, "the example")
    given = face.input_parts(example)
    if not given.features.is_floating_point():
        raise TypeError(f"the example's features must be floating-point, but are {given.features.dtype}")
    if len(given.indices) == 0:
        raise ExportError("the example must have some rows")
    for path, module in model.named_modules():
        if module.training:
            raise ExportError(f"the module '{path or 'model'}' is in training mode; call model.eval() first")
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(given.features.device.type, enabled=False):
        if not given.sizes:
            return _record_with(model, given, face, Fixed(False, False))
        for fixed in (Fixed(False, False), Fixed(True, False)):
            with suppress(ExportError):
                return _record_with(model, given, face, fixed)
        recording = _record_with(model, given, face, Fixed(True, True))
        with suppress(ExportError):
            return _record_with(model, given, face, Fixed(False, True))
        return recording


def _record_with(model: nn.Module, example: Parts, face: Face, fixed: Fixed) -> Recording:
    outputs = Outputs(face)
    made = Translation(trace(model, example, face, fixed, outputs.flatten), outputs, len(example.sizes))
    sizes = made.sizes[fixed.batches : 1 if fixed.grid else None]
    if len({size for size in map(hint, sizes) if getattr(size, "is_symbol", False)}) < len(sizes):
        raise ExportError("the model asserts what its sizes are")
    made.run()
    read = read_sizes(made.input_fields, example)
    batches, grid = (read[0], read[1:]) if read else (None, None)

    @cache
    def level_of(voxels: Voxels) -> Level:
        """In the example."""
        if voxels.made_by is not None:
            return map_along(level_of(voxels.made_by.source), [voxels.made_by.window]).out_level
        if (call := voxels.regrouping) is None:
            return Level(example.indices, batches, grid)
        return regrouped(call.target, [level_of(each) for each in made.links.sources_of(call)], call.args[1])

    recording = made.recording(model.state_dict(), lambda voxels: Network.capacity_for(len(level_of(voxels).coords)))
    is_read = {"grid": "grid_margin" in made.input_fields, "batches": "reads_batches" in made.input_fields}
    recording.layers[0] = {
        "op": "input",
        "channels": example.features.shape[1],
        **({"grid": grid, "batches": batches} if example.sizes else {"axes": example.indices.shape[1] - 1}),
        "capacity": Network.capacity_for(len(example.indices)),
        **made.input_fields,
        **{f"fixed_{name}": True for name, is_fixed in fixed._asdict().items() if is_fixed and not is_read[name]},
    }
    return recording
