"""Loads the compiled operators."""

import json
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from .._versions import build_tag

_compiled = find_spec("kernels_torch._C")
if _compiled is None or _compiled.origin is None:
    raise ImportError("kernels_torch is not built: install it with pip, and import it from outside its source folder")
_build = json.loads(Path(_compiled.origin).with_name("_build.json").read_text())
if _build["tag"] != build_tag():
    raise ImportError(
        f"kernels_torch was built for {_build['tag']}, but this PyTorch is {torch.__version__}. "
        f"Install the wheel kernels_torch-{_build['version']}+{build_tag()}, or build it again from its source: "
        "pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation"
        if torch.version.cuda
        else f"kernels_torch needs a PyTorch that was built with CUDA, but {torch.__version__} was not"
    )
torch.ops.load_library(_compiled.origin)  # type: ignore[no-untyped-call]

ops: Any = torch.ops.kernels_torch
Network: Any = torch.classes.kernels_torch.Network
Calibrator: Any = torch.classes.kernels_torch.Calibration
Part: Any = torch.classes.kernels_torch.Part

ON_META = "must hold values, as the other tensors do, but is on the meta device"

python_operators: Any = torch.library.Library("kernels_torch", "FRAGMENT")  # type: ignore[no-untyped-call]

# The bindings warn through this operator: a warning of PyTorch's C++ side would only be printed.
python_operators.define("warn(str message) -> ()")
python_operators.impl("warn", lambda message: warnings.warn(message, stacklevel=1), "CompositeExplicitAutograd")


def build_record() -> dict[str, Any]:
    """What setup.py wrote down."""
    return dict(_build)


def built_architectures() -> list[str]:
    """The GPUs that the kernels were compiled for: machine code as in `sm_90a`, and PTX as in `compute_120`."""
    return list(_build["architectures"])


def by_names(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Takes the arguments of an operator, and gives them all to `function` by their names."""
    arguments = getattr(ops, name).default._schema.arguments
    defaults = {argument.name: argument.default_value for argument in arguments}
    return lambda *values, **named: function(**defaults | dict(zip(defaults, values, strict=False)) | named)
