"""Makes what a model returns, from JSON that refers to the network's outputs. See docs/reference/network_file.md."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import torch

from ._face import Parts

# From the values, the indices and the sizes of the outputs, the input, and its face. The input's sizes come last.
Assemble = Callable[..., Any]

_CASTS = {str(dtype): dtype for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)}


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
    if not isinstance(keys := form.get("keys", []), list) or not all(map(_is_key, keys)):
        raise ValueError(f"the metadata's returns has keys of an unknown form: {str(keys)[:100]}")

    def assemble(values: Any, indices: Any, sizes: Any, x: Any, face: Any) -> Any:
        tensor = values[place].to(_CASTS[form["dtype"]]) if "dtype" in form else values[place]
        if "reshape" in form:
            before, after = form["reshape"]
            if list(tensor.shape[1:]) != before:
                raise ValueError(
                    f"the model reshapes a dense {before}, but this spatial_shape gives {list(tensor.shape[1:])}"
                )
            tensor = tensor.view(len(tensor), *after)
        if "sparse" not in form:
            return tensor
        return face.new_output(Parts(tensor, indices[place], sizes[place]), form, x, sizes[-1])

    return assemble


def _is_key(entry: object) -> bool:
    match entry:
        case [str() | int(), [_, *_] as windows]:
            return all(isinstance(window, dict) and "kernel" in window for window in windows)
    return False
