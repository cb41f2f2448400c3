"""What a model returns, as JSON that refers to the network's outputs. See docs/reference/network_file.md."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._graph import Dense, ExportError, Sites, Unknown
from ._watch import Watcher

# From the values, the indices and the grids of the outputs, the batch size, and the class of sparse tensors.
Assemble = Callable[..., Any]

_CASTS = {str(dtype): dtype for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)}


def describe(value: Any, watcher: Watcher, name: str = "output") -> Any:
    """Also adds an output for each tensor."""
    if value is None or isinstance(value, bool | int | float | str):
        return {"value": value}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: describe(item, watcher, f"{name}.{key}") for key, item in value.items()}}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"namedtuple": describe(value._asdict(), watcher, name)["dict"]}
    if isinstance(value, tuple | list):
        items = [describe(item, watcher, f"{name}.{i}") for i, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    if not isinstance(value, watcher.face.tensor) and not watcher.follows(value):
        what = (
            "a tensor that does not come from the input" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        )
        raise ExportError(f"the model's {name} is {what}, which a network cannot return")
    return _describe_tensor(value, watcher, name)


def _describe_tensor(value: Any, watcher: Watcher, name: str) -> dict[str, Any]:
    meaning = watcher.meaning_of(value) if isinstance(value, Tensor) else watcher.sparse_meaning(value)
    if isinstance(meaning, Unknown):
        raise ExportError(meaning.message)
    if isinstance(meaning, Sites):
        raise ExportError(f"the model's {name} is indices alone; return their sparse tensor")
    layers = watcher.graph.layers
    tensor, kind = (value, "tensor") if isinstance(value, Tensor) else (value.features, "sparse")
    form: dict[str, Any] = {kind: sum(layer["op"] == "output" for layer in layers)}
    layers.append({"op": "output", "inputs": [meaning.layer], "name": name})
    if tensor.dtype != watcher.dtype:
        form["dtype"] = str(tensor.dtype)
    if isinstance(meaning, Dense) and tensor.shape != meaning.shape:
        if tensor.shape[0] != meaning.shape[0]:
            raise ExportError(f"the model's {name} is reshaped, and no longer starts with the batch")
        form["reshape"] = [list(meaning.shape[1:]), list(tensor.shape[1:])]
    return form


def without_reshapes(form: Any) -> Any:
    """A reshape is checked on each call, so it does not tie the network to one grid."""
    match form:
        case {"tensor": int()}:
            return form | {"reshape": None}
        case dict():
            return {key: without_reshapes(item) for key, item in form.items()}
        case list():
            return [without_reshapes(item) for item in form]
    return form


def assembler(form: Any, outputs: int) -> Assemble:
    """The function that makes what `form` describes. Without a form, that is the one output's values, or a tuple."""
    if form is None:
        return lambda values, *_: values[0] if outputs == 1 else tuple(values)
    match form:
        case {"value": value}:
            return lambda *_: value
        case {"tuple": list(items)} | {"list": list(items)}:
            container = tuple if "tuple" in form else list
            parts = [assembler(item, outputs) for item in items]
            return lambda *found: container(part(*found) for part in parts)
        case {"dict": dict(fields)} | {"namedtuple": dict(fields)}:
            make: Any = dict if "dict" in form else namedtuple("Result", fields)
            named = {key: assembler(item, outputs) for key, item in fields.items()}
            return lambda *found: make(**{key: part(*found) for key, part in named.items()})
        case {"tensor": int(place)} | {"sparse": int(place)} if 0 <= place < outputs:
            return _tensor_assembler(form, place)
    raise ValueError(f"the metadata's returns has an unknown form, or names no output: {str(form)[:100]}")


def _tensor_assembler(form: dict[str, Any], place: int) -> Assemble:
    if "dtype" in form and str(form["dtype"]) not in _CASTS:
        raise ValueError(f"the metadata's returns has the unknown dtype {str(form['dtype'])[:100]}")

    def assemble(values: Any, indices: Any, grids: Any, batches: int, sparse: type) -> Any:
        tensor = values[place].to(_CASTS[form["dtype"]]) if "dtype" in form else values[place]
        if "reshape" in form:
            before, after = form["reshape"]
            if list(tensor.shape[1:]) != before:
                raise ValueError(
                    f"the model reshapes a dense {before}, but this spatial_shape gives {list(tensor.shape[1:])}"
                )
            tensor = tensor.view(batches, *after)
        return sparse(tensor, indices[place], grids[place], batches) if "sparse" in form else tensor

    return assemble
