"""Loads the compiled operators, and holds what their registrations share."""

import json
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_compiled = find_spec(f"{__package__}._C")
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


def built_architectures() -> list[str]:
    """The GPUs that the kernels were compiled for: machine code as in `sm_90a`, and PTX as in `compute_120`."""
    return list(_build["architectures"])


def confirmed(made: Tensor) -> Tensor:
    """Lets later calls rely on what an operator knows of its result, unless compiled code may write over that."""
    if not torch.compiler.is_compiling():
        _confirm_facts(made)
    return made


def register_in_place(name: str) -> None:
    """While it is traced, an operator that only writes its arguments does nothing."""
    torch.library.register_fake(f"kernels_torch::{name}", lambda *_: None)


def empty_gradients(like: Tensor, shapes: Iterable[Sequence[int]], wanted: Iterable[bool]) -> list[Tensor]:
    """What a backward operator returns while it is traced: the wanted gradients alone."""
    return [like.new_empty(shape) for shape, is_wanted in zip(shapes, wanted, strict=True) if is_wanted]
