"""Sees each of PyTorch's functions that a model calls while it is traced."""

import hashlib
import traceback
from collections.abc import Callable
from sys import _getframe
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._ops.library import ops
from ...nn._operators import fixed_batch_norm, layer_norm
from .._common import ExportError, is_own, own_line
from ._builtins import NeedsIntError

_SYMBOLIC = (FakeTensor, torch.SymInt, torch.SymFloat, torch.SymBool)
assume: Any = torch._check
_TAKE_VALUES = ("numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage", "__repr__")


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    if training or x.dim() != 2:
        raise ExportError("a BatchNorm must be on rows of features, and use running statistics")
    return fixed_batch_norm(x, weight, bias, None, mean, variance, eps, "none", 0.0)[0]  # type: ignore[no-any-return]


def _layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, *_: Any
) -> Tensor:
    return layer_norm(input, normalized_shape, weight, bias, eps)


def _rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Tensor:
    return layer_norm(input, normalized_shape, weight, None, eps, rms=True)


# PyTorch's norms choose their kernels by the number of rows, and it cannot trace the `item` of a last row.
_IN_PLACE_OF: dict[object, Callable[..., Any]] = {
    Tensor.item: lambda x: x.clone().item(),
    functional.batch_norm: _batch_norm,
    torch.batch_norm: lambda x, weight, bias, mean, variance, *rest: _batch_norm(
        x, mean, variance, weight, bias, *rest[:3]
    ),
    **dict.fromkeys((functional.layer_norm, torch.layer_norm), _layer_norm),
    **dict.fromkeys((functional.rms_norm, torch.rms_norm), _rms_norm),
}


class Calls(TorchFunctionMode):
    """Computes at once all that does not depend on the input. A model may then read those values into Python."""

    def __init__(self, values: dict[int, Tensor], errors: list[Exception]) -> None:
        super().__init__()
        self.errors = errors
        self.values = values  # by the id of the fake tensor that stands for each parameter and buffer
        self.read: list[tuple[Tensor, int]] = []  # the tensors that the graph holds, and their versions then
        self.made: list[list[Any]] = []  # on the input: each function, and its constant arguments

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = (args, kwargs or {})
        leaves = [each for leaf in tree_leaves(given) for each in _parts(leaf)]
        if not any(isinstance(leaf, _SYMBOLIC) and id(leaf) not in self.values for leaf in leaves):
            args, kwargs = tree_map_only(FakeTensor, lambda fake: self.values[id(fake)], given)
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                return func(*args, **kwargs)
        self.read += [(leaf, leaf._version) for leaf in leaves if type(leaf) is Tensor and not leaf.is_inference()]
        self.made.append([func, *(_comparable(self.values.get(id(leaf), leaf)) for leaf in leaves)])
        frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(_getframe()))
        try:
            if getattr(func, "__name__", "") in _TAKE_VALUES:
                raise ExportError(f"{func.__name__} takes values out of PyTorch")
            if func is Tensor.__int__:
                frames_here = (frame for frame, _ in traceback.walk_stack(_getframe()))
                raise NeedsIntError(next(each.f_globals for each in frames_here if is_own(each.f_code.co_filename)))
            with fx.traceback.annotate({"line": own_line(frames)}):
                result = _IN_PLACE_OF.get(func, func)(*args, **given[1])
        except Exception as error:
            self.errors.append(error)
            raise
        if func is ops.strided_map.default:
            assume(result[0].shape[0] > 0)  # models ask this, to skip a norm that would do nothing
        return result


def _parts(leaf: Any) -> tuple[Any, ...]:
    return (leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else (leaf,)


def _comparable(leaf: Any) -> object:
    if isinstance(leaf, _SYMBOLIC):
        return None
    if not isinstance(leaf, Tensor):
        return repr(leaf)
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return hashlib.sha256(save({"": leaf.detach().cpu().contiguous()})).digest()
