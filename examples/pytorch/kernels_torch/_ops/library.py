"""Loads the compiled operators, and holds what their registrations share."""

import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_compiled = find_spec("kernels_torch._C")
if _compiled is None or _compiled.origin is None:
    raise ImportError("kernels_torch is not built: install it with pip, and import it from outside its source folder")
_build = json.loads(Path(_compiled.origin).with_name("_build.json").read_text())
if _build["torch"] != str(torch.__version__):
    raise ImportError(
        f"kernels_torch was built for PyTorch {_build['torch']}, but this is {torch.__version__}. Build it again: "
        "pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation, with its source"
    )
torch.ops.load_library(_compiled.origin)  # type: ignore[no-untyped-call]

ops: Any = torch.ops.kernels_torch
_confirm_facts = ops.confirm_facts.default

ON_META = "must hold values, as the other tensors do, but is on the meta device"

# The bindings warn through this operator: a warning of PyTorch's C++ side would only be printed.
_python_operators: Any = torch.library.Library("kernels_torch", "FRAGMENT")  # type: ignore[no-untyped-call]
_python_operators.define("warn(str message) -> ()")
_python_operators.impl("warn", lambda message: warnings.warn(message, stacklevel=1), "CompositeExplicitAutograd")


def built_architectures() -> list[str]:
    """The GPUs that the kernels were compiled for: machine code as in `sm_90a`, and PTX as in `compute_120`."""
    return list(_build["architectures"])


def confirmed(made: Tensor) -> Tensor:
    """Lets later calls rely on what an operator knows of its result, unless compiled code may write over that."""
    if not torch.compiler.is_compiling():
        _confirm_facts(made)
    return made


def register_shapes(name: str, shapes: Callable[..., Any]) -> None:
    """Tells tracing what an operator returns.

    PyTorch also calls `shapes` in the kernel's place if any one argument is on the meta device. A real result would
    then be uninitialised memory, and a real tensor would miss its update, so both are refused.
    """
    names = [argument.name for argument in getattr(ops, name).default._schema.arguments]

    def checked(*arguments: Any) -> Any:
        results = shapes(*arguments)
        empty = [name for name, value in zip(names, arguments, strict=False) if "meta" in _device_types(value)]
        if empty and _device_types(arguments if results is None else (arguments[0], results)) - {"meta"}:
            raise ValueError(f"{name}: {empty[0]} {ON_META}")
        return results

    torch.library.register_fake(f"kernels_torch::{name}", checked)


def _device_types(values: Any) -> set[str]:
    return {value.device.type for value in tree_leaves(values) if isinstance(value, Tensor)}


def register_in_place(name: str) -> None:
    """While it is traced, an operator that only writes its arguments does nothing."""
    register_shapes(name, lambda *_: None)


def empty_gradients(like: Tensor, shapes: Iterable[Sequence[int]], wanted: Iterable[bool]) -> list[Tensor]:
    """What a backward operator returns while it is traced: the wanted gradients alone."""
    return [like.new_empty(shape) for shape, is_wanted in zip(shapes, wanted, strict=True) if is_wanted]
