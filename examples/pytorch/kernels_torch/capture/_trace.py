"""Records a model as a network."""

from math import prod
from typing import Any

import torch
from torch import nn

from .._ops.library import Network
from ._face import Face, SparseTensor, face_of
from ._graph import ExportError, Graph, Recording, Rows, Sites, same_values
from ._returns import describe, without_reshapes
from ._watch import Watcher


def record(model: nn.Module, example: SparseTensor) -> Recording:
    """It also runs the model on other inputs, where what Python computed from the example differs.

    What depends on the rows, the batches or the features is refused. What depends on the grid fixes the grid.
    """
    face = face_of(example, "the example")
    if not example.features.is_floating_point():
        raise TypeError(f"the example's features must be floating-point, but are {example.features.dtype}")
    if len(example.indices) == 0:
        raise ExportError("the example must have some rows")
    for path, module in model.named_modules():
        if module.training:
            raise ExportError(f"the module '{path or 'model'}' is in training mode; call model.eval() first")
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(example.features.device.type, enabled=False):
        recording = _record_once(face, model, example)
        _require_same(recording, _record_once(face, model, _larger(face, example)))
        try:
            wider = _record_once(face, model, _wider(face, example, recording))
            _require_same(*(each._replace(returns=without_reshapes(each.returns)) for each in (recording, wider)))
        except (torch.OutOfMemoryError, MemoryError) as error:  # which says nothing of the model
            raise ExportError(
                "memory ran out in the trial on a wider grid; give an example of fewer batches"
            ) from error
        except Exception:  # a model that is written for one grid may fail in any way on another
            recording.layers[0]["fixed_grid"] = True
    return recording


def _record_once(face: Face, model: nn.Module, example: SparseTensor) -> Recording:
    """On a copy, which the model may edit, and which has no maps yet."""
    features, indices = example.features.clone(), example.indices.clone()
    grid, channels = example.spatial_shape, features.shape[1]
    sizes = {
        "channels": channels,
        "grid": grid,
        "batches": example.batch_size,
        "capacity": Network.capacity_for(len(indices)),
    }
    graph = Graph([{"op": "input", **sizes}])
    watcher = Watcher(graph, features.dtype, face)
    watcher.mark(indices, level := Sites(tuple(grid)))
    watcher.mark(features, Rows(0, level, channels))
    with watcher.watching(model):
        result = model(face.tensor(features, indices, grid, example.batch_size))
    returns = describe(result, watcher)
    return Recording(graph.layers, graph.tensors, returns)


def _larger(face: Face, example: SparseTensor) -> SparseTensor:
    """With one more batch, which repeats the first row's, and with other features."""
    again = example.indices[:, 0] == example.indices[0, 0]
    added = example.indices[again]
    added[:, 0] = example.batch_size
    features, indices = torch.cat([example.features, example.features[again]]), torch.cat([example.indices, added])
    return face.tensor(features / 2, indices, example.spatial_shape, example.batch_size + 1)


def _wider(face: Face, example: SparseTensor, recording: Recording) -> SparseTensor:
    """Each axis grows by the product of its strides, so that the coarsest grid grows too, but at most doubles."""
    strides = [layer["stride"] for layer in recording.layers if "stride" in layer and "transposed" not in layer]
    grid = [size + min(size, prod(s[axis] for s in strides)) for axis, size in enumerate(example.spatial_shape)]
    return face.tensor(example.features, example.indices, grid, example.batch_size)


def _require_same(first: Recording, second: Recording) -> None:
    def without_sizes(layer: dict[str, Any]) -> dict[str, Any]:
        return layer | {"capacity": 0, "batches": 0, "grid": 0}

    def refuse(what: str) -> None:
        raise ExportError(f"{what} cannot be exported: it depends on the input's size or values, or on chance")

    for one, other in zip(first.layers, second.layers, strict=False):
        if without_sizes(one) != without_sizes(other):
            refuse(f"the {one['op']} '{one.get('name', other.get('name', ''))}'")
    if len(first.layers) != len(second.layers) or repr(first.returns) != repr(second.returns):
        refuse("what the model returns")
    for name, tensor in first.tensors.items():
        if not same_values(tensor, second.tensors[name]):
            refuse(f"a constant in the module '{name.rpartition('.')[0]}'")
