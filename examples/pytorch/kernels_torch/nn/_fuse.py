"""Swaps a model's norms for ours, and its Sequentials for one that joins a norm with the activation after it."""

import warnings
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from ._modules import OWN_NORMS, Norm
from ._sequence import Sequential, is_known

Model = TypeVar("Model", bound=nn.Module)

_OWN_NAMES = ("_join", "_activated", "_on_batch")
_CLASS_HOOKS = ("__init_subclass__", "__new__", "__reduce__", "__reduce_ex__")


def fuse(model: Model) -> Model:
    """Swaps a model's norms for ours, and returns the model. Its parameters, their names and its state dict stay the
    same.

    Each BatchNorm1d, SyncBatchNorm, LayerNorm and RMSNorm becomes that of `kernels_torch.nn`. A subclass of one keeps
    its own methods, and its `super().forward` becomes ours. Where an activation follows a plain norm in a Sequential or
    a SparseSequential, the norm's kernel applies it. None of the model's code is run. It gives a UserWarning if it
    changes nothing.

    Args:
        model: Changed in place.
    """
    norms = {module: kind for module in model.modules() if (kind := _own_kind(module))}
    for norm, kind in norms.items():
        norm.__class__ = kind
    sequences = [module for module in model.modules() if _gains_by_joining(module)]
    for sequence in sequences:
        sequence.__class__ = Sequential
    if not norms and not sequences:
        warnings.warn(
            "fuse changed nothing: the model has no BatchNorm1d, SyncBatchNorm, LayerNorm or RMSNorm that still runs "
            "PyTorch's kernels and can be given ours",
            stacklevel=2,
        )
    return model


def _own_kind(module: nn.Module) -> type | None:
    kind: Any = type(module)
    if kind in OWN_NORMS:
        return OWN_NORMS[kind] if is_known(kind) else None
    base = next((base for base in kind.__mro__ if base in OWN_NORMS and base.__module__.startswith("torch.")), None)
    if base is None or not is_known(base) or any(hasattr(module, name) for name in _OWN_NAMES):
        return None
    # Some classes run code when they are derived from, or count on their place among the bases.
    is_plain = type(kind) is type and not any(name in vars(each) for each in kind.__mro__[:-1] for name in _CLASS_HOOKS)
    return _served(kind, base) if is_plain and not parametrize.is_parametrized(module) else None


@cache
def _served(kind: type, base: type) -> type:
    """A class in which our norm comes between a user's subclass and PyTorch's `base`."""

    def reduced(self: nn.Module, _: int) -> tuple[Any, ...]:
        return _new_served, (kind, base), self.__getstate__()  # type: ignore[no-untyped-call]

    return type(kind.__name__, (kind, OWN_NORMS[base]), {"__module__": kind.__module__, "__reduce_ex__": reduced})


def _new_served(kind: type, base: type) -> Any:
    return object.__new__(_served(kind, base))


def _gains_by_joining(module: nn.Module) -> bool:
    if type(module) is not nn.Sequential or not is_known(nn.Sequential):
        return False
    return any(
        isinstance(first, Norm) and is_known(type(first)) and first._join([second])
        for first, second in pairwise(module)
    )
