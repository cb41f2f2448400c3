"""From a model to what a network file holds. docs/internals/python_package.md says how it works."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ..._ops.library import Network
from ...sparse.level import Level
from .._common import ExportError, Recording
from .._face import Face, SparseTensor, face_of
from .._translate._nodes import hint
from .._windows import map_along
from ._network import Translation
from ._outputs import Outputs
from ._trace import Fixed, trace


def record(model: nn.Module, example: SparseTensor) -> Recording:
    """The rows are always a symbol. So are the grid and the batches, unless the model needs their values."""
    face = face_of(example, "the example")
    if not example.features.is_floating_point():
        raise TypeError(f"the example's features must be floating-point, but are {example.features.dtype}")
    if len(example.indices) == 0:
        raise ExportError("the example must have some rows")
    for path, module in model.named_modules():
        if module.training:
            raise ExportError(f"the module '{path or 'model'}' is in training mode; call model.eval() first")
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(example.features.device.type, enabled=False):
        for fixed in (Fixed(False, False), Fixed(True, False)):
            with suppress(ExportError):
                return _record_with(model, example, face, fixed)
        recording = _record_with(model, example, face, Fixed(True, True))
        with suppress(ExportError):
            return _record_with(model, example, face, Fixed(False, True))
        return recording


def _record_with(model: nn.Module, example: SparseTensor, face: Face, fixed: Fixed) -> Recording:
    grid, outputs = list(example.spatial_shape), Outputs(face)
    made = Translation(trace(model, example, fixed, outputs.flatten), outputs, len(grid))
    sizes = made.sizes[fixed.batches : 1 if fixed.grid else None]
    if len({size for size in map(hint, sizes) if getattr(size, "is_symbol", False)}) < len(sizes):
        raise ExportError("the model asserts what its sizes are")
    made.run()
    root = Level(example.indices, example.batch_size, grid)

    def capacity(windows: list[Any]) -> Any:
        return Network.capacity_for(len((map_along(root, windows).out_level if windows else root).coords))

    recording = made.recording(model.state_dict(), capacity)
    recording.layers[0] = {
        "op": "input",
        "channels": example.features.shape[1],
        "grid": grid,
        "batches": example.batch_size,
        "capacity": capacity([]),
        **{f"fixed_{name}": True for name, is_fixed in fixed._asdict().items() if is_fixed},
    }
    return recording
