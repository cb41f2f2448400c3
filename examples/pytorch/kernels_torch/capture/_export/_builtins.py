"""While a model is traced, Python's built-ins must answer for a symbol as they would for its value."""

import builtins
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensor

from .._common import is_own

_NUMBERS = {id(torch.SymInt): 1, id(torch.SymFloat): 1.0, id(torch.SymBool): True}
_TRACING = sys.stdlib_module_names | {"sympy", "mpmath", "numpy", "safetensors"}  # which PyTorch and this package call
_plain_len, _plain_isinstance = len, isinstance


class NeedsIntError(Exception):
    """The built-in `int` can return only an int. `names` are the globals of the code that gave it a tensor."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__("it needs a value of the input as a Python number")
        self.names = names


def _len(x: Any) -> int:
    return x.shape[0] if type(x) is FakeTensor and x.dim() else _plain_len(x)


def _tolist(x: Any) -> Any:
    """From calls that a trace sees, and nothing else."""
    return [each.tolist() for each in x.unbind()] if x.dim() else x.item()


def _isinstance(x: object, kind: Any) -> bool:
    stands_in = id(type(x)) in _NUMBERS and is_own(sys._getframe(1).f_code.co_filename)
    return _plain_isinstance(_NUMBERS[id(type(x))] if stands_in else x, kind)


def _is_tracing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _TRACING


def _as_text(kind: type) -> Callable[[Any], str]:
    """A symbol's name is not what the model would read. Asking for the value fails as a branch on it does."""
    plain, number = kind.__repr__, type(_NUMBERS[id(kind)])

    def text(x: Any) -> str:
        caller = next(frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if not _is_tracing(frame))
        return repr(number(x)) if is_own(caller.f_code.co_filename) else plain(x)  # type: ignore[call-arg]

    return text


def _class_like(plain: type, call: Callable[..., Any]) -> type:
    """A class that is `plain` in all but its call. PyTorch needs the real one, so only a model's globals get this."""
    members = {
        "__call__": staticmethod(call),
        "__instancecheck__": lambda _, x: _plain_isinstance(x, plain),
        "__subclasscheck__": lambda _, kind: issubclass(kind, plain),
        "__eq__": lambda own, other: other is own or other is plain,
        "__hash__": lambda _: hash(plain),
    }
    return type("StandIn", (type,), members)(plain.__name__, (plain,), {"dtype": plain})  # type: ignore[no-any-return]


def _int(*args: Any, **kwargs: Any) -> Any:
    x = args[0] if len(args) == 1 else None
    x = x.item() if type(x) is FakeTensor and not x.is_floating_point() and x.dtype != torch.bool else x
    return x if type(x) is torch.SymInt else int(*args, **kwargs)


def _type(*args: Any, **kwargs: Any) -> Any:
    kind = type(_NUMBERS.get(id(type(args[0])), args[0])) if len(args) == 1 else type(*args, **kwargs)
    if kind is FakeTensor:
        return torch.nn.Parameter if isinstance(args[0], torch.nn.Parameter) else torch.Tensor
    return _INT if kind is int and sys._getframe(1).f_globals.get("int") is _INT else kind


_INT, _TYPE = _class_like(int, _int), _class_like(type, _type)


@contextmanager
def symbolic_builtins(needing_int: list[dict[str, Any]]) -> Iterator[None]:
    """`int` is replaced in those globals, and `type` in those of each function of the model's that names it."""
    with ExitStack() as restore:

        def replace(names: dict[str, Any], name: str, stand_in: type) -> None:
            if names.setdefault(name, stand_in) is stand_in:
                restore.callback(names.pop, name, None)

        def on_call(frame: FrameType, *_: object) -> None:
            code, names = frame.f_code, frame.f_globals
            is_new = "type" in code.co_names and "type" not in names and is_own(code.co_filename)
            if is_new and not _is_tracing(frame):
                replace(names, "type", _TYPE)

        for names in needing_int:
            replace(names, "int", _INT)
        restore.enter_context(patch.multiple(builtins, len=_len, isinstance=_isinstance))
        for kind in (torch.SymInt, torch.SymFloat, torch.SymBool):
            restore.enter_context(patch.object(kind, "__repr__", _as_text(kind)))
        restore.enter_context(patch.object(FakeTensor, "tolist", _tolist))
        restore.callback(sys.settrace, sys.gettrace())
        sys.settrace(on_call)
        yield
