"""What the translator, its two users and a frozen network share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ._face import Parts

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


class ExportError(ValueError):
    """The model does something that a network cannot."""


class InexpressibleError(Exception):
    """Why an operation has no layer."""


def require(holds: object, cause: str) -> None:
    if not holds:
        raise InexpressibleError(cause)


class Recording(NamedTuple):
    """What a network file holds."""

    layers: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    returns: Any


def read_sizes(input_fields: dict[str, Any], x: Parts) -> list[int]:
    """The batches and the grid that a network's `input` layer takes that tensor to have."""
    sizes, largest = list(x.sizes), x.indices.amax(0).tolist() if len(x.indices) else None
    if largest and input_fields.get("reads_batches"):
        sizes[0] = largest[0] + 1
    if largest and (margins := input_fields.get("grid_margin")):
        sizes[1:] = [cell + margin for cell, margin in zip(largest[1:], margins, strict=False)]
    return sizes


def is_own(file: str) -> bool:
    """Whether it is the model's code, and neither PyTorch's nor this package's."""
    return not file.startswith(_LIBRARIES)


def own_line(frames: Iterable[tuple[str, object]]) -> str:
    """The first of these files and lines that is in the model's own code."""
    return next((f"{file}:{line}" for file, line in frames if is_own(file)), "?")


def module_of(node: Node) -> str:
    """The path of the module that was running."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return re.sub(r"^\w\['\w+'\]\.?|^_traced\b\.?|_modules\['|'\]|@\d+", "", paths[-1]) if paths else ""


def source_of(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    line = node.meta.get("custom", {}).get("line") or own_line(reversed(frames))
    module = module_of(node)
    return f"the module '{module or 'model'}'" if line == "?" else f"{line} ({module})" if module else line


def located(node: Node, cause: str) -> str:
    name = getattr(node.target, "_opname", None) or getattr(node.target, "__name__", node.target)
    return f"{name} at {source_of(node)}: {cause}"
