"""Loads the compiled operators, and holds what their registrations share."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor

_compiled = find_spec(f"{__package__}._C")
if _compiled is None or _compiled.origin is None:
    raise ImportError("kernels_torch is not built: install it with pip, and import it from outside its source folder")
torch.ops.load_library(_compiled.origin)  # type: ignore[no-untyped-call]

ops: Any = torch.ops.kernels_torch
_registry = torch.library.Library("kernels_torch", "FRAGMENT")  # type: ignore[no-untyped-call]

Optional = TypeVar("Optional", Tensor, Tensor | None)


def register_in_place(name: str) -> None:
    """For an operator that only writes its arguments. Autograd passes over it, as under `torch.no_grad`."""
    torch.library.register_fake(f"kernels_torch::{name}", lambda *_: None)
    _registry.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]


def empty_gradients(like: Tensor, shapes: Iterable[Sequence[int]], wanted: Iterable[bool]) -> list[Tensor]:
    """What a backward operator returns while it is traced: the wanted gradients alone."""
    return [like.new_empty(shape) for shape, is_wanted in zip(shapes, wanted, strict=True) if is_wanted]


def in_their_places(gradients: Iterable[Tensor], wanted: Iterable[bool]) -> list[Tensor | None]:
    """The results of a backward operator, with None for each gradient that was not wanted."""
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def autocast(tensor: Optional) -> Optional:
    """The tensor as `torch.autocast` would give it to a convolution."""
    if tensor is None or not torch.is_autocast_enabled(tensor.device.type):
        return tensor
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if eligible else tensor
