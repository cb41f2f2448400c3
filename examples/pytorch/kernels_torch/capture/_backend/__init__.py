"""The back end for torch.compile. docs/internals/python_package.md says how it works."""

from typing import Any

from torch import fx

from ..._versions import require_capture
from ._split import Report, lowered

__all__ = ["Report", "backend", "lowered"]


def backend(module: fx.GraphModule, _: object) -> Any:
    require_capture("compile")
    return lowered(module, Report()).forward
