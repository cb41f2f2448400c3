"""Lets a norm wait for the sum and the activation that follow it in someone else's `forward`.

That code runs unchanged. While it does, a norm that `fuse` has marked returns a `Deferred`, which runs the norm when it
is next used: together with that use if it can, and else alone. So a mark that has gone stale only costs time.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks
from torch.utils._pytree import tree_leaves, tree_map_only

ACTIVATION_NAMES = ("relu", "leaky_relu", "silu", "gelu")


class Fusion(NamedTuple):
    """A norm's mark: the module that calls it, and what follows it there."""

    owner: int
    adds: bool
    activates: bool


class _Call(NamedTuple):
    owner: int
    saving: Any
    deferred: list["Deferred"]


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


_running = _Running()


def _saving() -> Any:
    """Checkpointing changes this. What it runs again, it may run outside the owner, and so unfused."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def enter_owner(module: Any, _: object) -> None:
    if not torch.compiler.is_compiling():
        _running.calls.append(_Call(module._fusion_owner, _saving(), []))


def leave_owner(module: Any, _: object, output: Any) -> Any:
    """Runs the norms that nothing has used, and takes them out of the output."""
    if torch.compiler.is_compiling() or not _running.calls or _running.calls[-1].owner != module._fusion_owner:
        return None
    left = [each for each in _running.calls.pop().deferred if not each._absorbed]
    if not left:
        return None
    for each in left:
        each._tensor()
    leaves = tree_leaves(output)
    for leaf in leaves:
        if isinstance(features := getattr(leaf, "_features", None), Deferred):
            leaf._features = features._tensor()
    return _real(output) if any(isinstance(leaf, Deferred) for leaf in leaves) else None


def defer(norm: Any, x: Tensor) -> "Deferred | None":
    """None unless the norm's owner is calling it, and no hook would see the result."""
    if torch.compiler.is_compiling() or not _running.calls:
        return None
    call = _running.calls[-1]
    if call.owner != norm._fusion.owner or call.saving != _saving():
        return None
    watched = norm._forward_hooks or norm._backward_hooks or norm._backward_pre_hooks
    if watched or hooks._has_any_global_hook():  # type: ignore[no-untyped-call]
        return None
    call.deferred.append(deferred := Deferred(norm, x))
    return deferred


def _real(values: Any) -> Any:
    return tree_map_only(Deferred, Deferred._tensor, values)


class Deferred:
    """It is no Tensor, so that code which reads a tensor's memory behind PyTorch's back fails instead of misreading."""

    __slots__ = ("_absorbed", "_grad", "_norm", "_residual", "_value", "_x")

    def __init__(self, norm: nn.Module, x: Tensor, residual: Tensor | None = None) -> None:
        self._norm: Any = norm
        self._x, self._residual = x, residual
        self._grad = torch.is_grad_enabled()
        self._value: Tensor | None = None
        self._absorbed = False  # something has run the norm, or will, and updates its statistics

    def _run(self, activation: str = "none", leaky_slope: float = 0.0) -> Tensor:
        updates, self._absorbed = not self._absorbed, True
        y: Tensor = self._norm._normalise(self._x, self._residual, activation, leaky_slope, updates)
        return y

    def _tensor(self) -> Tensor:
        if self._value is None:
            with torch.set_grad_enabled(self._grad):
                self._value = self._run()
        return self._value

    def _is_open(self) -> bool:
        return not self._absorbed and self._grad == torch.is_grad_enabled()

    def _activate(
        self, name: str, negative_slope: float = 0.01, inplace: bool = False, approximate: str = "none"
    ) -> Tensor | None:
        if not self._is_open() or approximate != "none":
            return None
        y = self._run(name.removesuffix("_"), negative_slope)
        if inplace or name.endswith("_"):
            self._value = y
        return y

    def _add(self, other: object, in_place: bool) -> "Deferred | Tensor | None":
        residual, x, fusion = other._tensor() if isinstance(other, Deferred) else other, self._x, self._norm._fusion
        if not (fusion.adds and self._residual is None and self._is_open() and isinstance(residual, Tensor)):
            return None
        if (residual.shape, residual.dtype, residual.device) != (x.shape, x.dtype, x.device):
            return None
        if in_place:
            self._residual, total = residual, self
        else:
            self._absorbed = True
            _running.calls[-1].deferred.append(total := Deferred(self._norm, x, residual))
        return total if fusion.activates else total._tensor()

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result: Deferred | Tensor | None = None
        first = args[0] if args and isinstance(args[0], Deferred) else None
        if first is not None and name.removesuffix("_") in ACTIVATION_NAMES:
            result = first._activate(name, *args[1:], **kwargs)
        elif name in ("add", "__add__", "__radd__") and len(args) == 2 and not kwargs:
            result = args[1]._add(args[0], False) if first is None else first._add(args[1], False)
        elif first is not None and name in ("add_", "__iadd__") and len(args) == 2 and not kwargs:
            result = first._add(args[1], True)
        return func(*_real(args), **_real(kwargs)) if result is None else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensor(), name)


def _method(name: str) -> Callable[..., Any]:
    func = getattr(Tensor, name)
    return lambda *args, **kwargs: Deferred.__torch_function__(func, (), args, kwargs)


# Python looks operators up on the type, past __getattr__.
_BINARY = [f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "pow") for side in ("", "r", "i")]
_OTHERS = [
    f"__{name}__" for name in ("neg", "abs", "matmul", "lt", "le", "gt", "ge", "eq", "ne", "len", "getitem", "setitem")
]
for _name in ("relu", "relu_", "add", "add_", *_BINARY, *_OTHERS):
    setattr(Deferred, _name, _method(_name))
