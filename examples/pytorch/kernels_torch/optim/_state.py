"""What the optimisers share: the types of their states, and loading those unrounded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, StateDict

from .._versions import rounding_loaded_states
from . import _compact

MOMENTS = (*_compact.FLOAT_MOMENTS, "max_exp_avg_sq")

Restore = Callable[[dict[str, Any], Tensor, str, Any], Tensor | None]
"""From a group, a parameter, and a saved entry's name and value: the entry, or None to leave it to PyTorch."""


def moment_dtype(group: dict[str, Any], param: Tensor) -> torch.dtype:
    """Of moments that are not compact. The second underflows in float16."""
    is_widened = group.get("moment_bits") or group.get("master_bits") or group.get("master_weights")
    return (
        torch.float32 if param.dtype == torch.float16 or (is_widened and param.dtype == torch.bfloat16) else param.dtype
    )


def new_count(steps: float | Tensor, param: Tensor) -> Tensor:
    return torch.as_tensor(steps).to(param.device, torch.float32, copy=True).reshape(())


def is_count(count: object, param: Tensor) -> bool:
    """Whether the kernel can advance it."""
    return type(count) is Tensor and count.dtype is torch.float32 and count.device == param.device


def copy_like(param: Tensor, value: Tensor, dtype: torch.dtype) -> Tensor | None:
    return torch.empty_like(param, dtype=dtype).copy_(value) if value.shape == param.shape else None


def restore_moment(group: dict[str, Any], param: Tensor, name: str, value: Any) -> Tensor | None:
    if name == "moments":
        return _compact.codes_like(param, value)
    return copy_like(param, value, moment_dtype(group, param)) if name in MOMENTS else None


def is_captured(param: Tensor) -> bool:
    return param.is_cuda and torch.cuda.is_current_stream_capturing()


def refuse_capture(name: str, param: Tensor) -> None:
    """What is made inside a graph would be made again by each replay."""
    if is_captured(param):
        raise RuntimeError(f"{name}: take one step before capturing, with gradients for the same parameters")


def has_moments(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> bool:
    """Whether they are in the form that the group asks for."""
    if _compact.has_compact_moments(group, param):
        return _compact.holds_packed(state)
    last = state.get(MOMENTS[2 if group.get("amsgrad") else 1])
    return last is not None and last.dtype is not torch.float16 and "moments" not in state


def make_moments(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> None:
    """Brings them to that form. Those that are missing are zeros."""
    if _compact.has_compact_moments(group, param):
        _compact.pack_moments(state, group, param)
        return
    _compact.unpack_moments(state, param)
    dtype = moment_dtype(group, param)
    for name in MOMENTS[: 3 if group.get("amsgrad") else 2]:
        if name not in state:
            state[name] = torch.zeros_like(param, dtype=dtype)
        elif state[name].dtype == torch.float16 or (state[name].dtype, dtype) == (torch.bfloat16, torch.float32):
            state[name] = state[name].float()


def moments_of(name: str, state: dict[str, Any], group: dict[str, Any], param: Tensor) -> tuple[Tensor, Tensor]:
    """Both, as the operators take them, which for compact ones is the same tensor twice. They are made if need be."""
    if not has_moments(state, group, param):
        refuse_capture(name, param)
        make_moments(state, group, param)
    return (state["moments"], state["moments"]) if "moments" in state else (state["exp_avg"], state["exp_avg_sq"])


@contextmanager
def restoring(optimizer: Optimizer, restore: Restore, *own_options: str) -> Iterator[None]:
    """Around `Optimizer.load_state_dict`, which rounds every entry to its parameter's type.

    The entries are put right between the user's hooks: from what the last pre-hook gives, and before the first
    post-hook. One of `own_options` that the checkpoint lacks keeps its value.
    """
    given: StateDict = {}
    own_options += ("moment_bits",)
    before = list(optimizer.param_groups)

    def begin(_: Optimizer, final: StateDict) -> None:
        given.update(final)
        for group in final["param_groups"]:
            _compact.check_compact_options(type(optimizer).__name__, group)

    @torch.no_grad()
    def finish(_: Optimizer) -> None:
        for group, old in zip(optimizer.param_groups, before, strict=True):
            group.update({name: old[name] for name in own_options if name in old and name not in group})
        keys = chain.from_iterable(group["params"] for group in given["param_groups"])
        places = ((group, param) for group in optimizer.param_groups for param in group["params"])
        for (group, param), key in zip(places, keys, strict=True):
            for name, value in given["state"].get(key, {}).items():
                if (entry := restore(group, param, name, value)) is not None:
                    optimizer.state[param][name] = entry

    with (
        rounding_loaded_states(),
        optimizer.register_load_state_dict_pre_hook(begin),
        optimizer.register_load_state_dict_post_hook(finish, prepend=True),
    ):
        yield
