"""The one fuser. It runs a container's modules in order, and lets a module do the work of those that follow it.

It decides on every call, from the modules as they are then, so no later change to a model can make it wrong.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch.nn.modules import module as hooks

Kind = TypeVar("Kind", bound=type[nn.Module])
Step = Callable[[Any], Any]

_ACTIVATIONS: dict[type[nn.Module], str] = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
}
_CALL = nn.Module.__call__  # which torch.fx replaces while it traces
_FORWARDS: dict[type, object] = {}


def known(kind: Kind) -> Kind:
    """Says that a class computes what its bases' names promise. Its subclasses may do anything."""
    _FORWARDS[kind] = kind.forward
    return kind


_GLOBAL_HOOKS = [
    getattr(hooks, f"_global_{kind}_hooks") for kind in ("forward", "forward_pre", "backward", "backward_pre")
]

for _kind in (*_ACTIVATIONS, nn.BatchNorm1d, nn.SyncBatchNorm, nn.LayerNorm, nn.RMSNorm, nn.Sequential):
    known(_kind)


def is_known(kind: Any) -> bool:
    return kind in _FORWARDS and kind.forward is _FORWARDS[kind]


def is_plain(module: nn.Module) -> bool:
    """Whether a call of the module would run a known `forward` and nothing else."""
    return (
        is_known(type(module))
        and type(module).__call__ is _CALL
        and "forward" not in module.__dict__  # as accelerate's hooks set it
        and module._compiled_call_impl is None
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
    )


def pair_of(module: nn.Module, own: dict[str, Any], first: str = "weight", second: str = "bias") -> tuple[Any, Any]:
    """Two attributes, which are usually in `own`: its parameters or buffers. That spares `Module.__getattr__`."""
    if first in own and second in own:
        return own[first], own[second]
    return getattr(module, first), getattr(module, second)


def submodule(module: nn.Module, name: str) -> Any:
    """An attribute that is usually a module. This too spares `Module.__getattr__`."""
    return module._modules[name] if name in module._modules else getattr(module, name)


class Activation(NamedTuple):
    name: str = "none"
    leaky_slope: float = 0.0


def leading_activation(modules: Sequence[Any]) -> Activation | None:
    """That of the first module, if a kernel can stand for it."""
    if modules and is_plain(first := modules[0]) and vars(first).get("approximate", "none") == "none":
        for kind, name in _ACTIVATIONS.items():
            if isinstance(first, kind):
                return Activation(name, vars(first).get("negative_slope", 0.0))
    return None


class Joining(nn.Module):
    """A module whose kernel can also do the work of others."""

    def _join(self, later: Sequence[Any]) -> tuple[Step, int] | None:
        """A function for this module and the first of the `later` ones, and how many of those it stands for."""
        raise NotImplementedError


def steps_of(modules: list[Any]) -> Iterator[tuple[Any, Step]]:
    """What to call in turn. Each function comes with the first of the modules that it stands for."""
    compiling, position = torch.compiler.is_compiling(), 0
    while position < len(modules):
        module, joined = modules[position], None
        position += 1
        if not compiling and isinstance(module, Joining):
            joined = module._join(modules[position : position + 2])
        if joined is None or not is_plain(module) or any(_GLOBAL_HOOKS):
            yield module, module
        else:
            position += joined[1]
            yield module, joined[0]


class Sequential(nn.Sequential):
    """What `fuse` makes of PyTorch's."""

    def forward(self, input: Any) -> Any:
        for _, step in steps_of(list(self)):
            input = step(input)
        return input
