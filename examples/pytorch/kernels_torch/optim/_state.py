"""What the optimisers share: the types of their states, and loading those unrounded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, StateDict

from .._versions import rounding_loaded_states

Restore = Callable[[dict[str, Any], Tensor, str, Any], Tensor | None]
"""From a group, a parameter, and a saved entry's name and value: the entry, or None to leave it to PyTorch."""


def moment_dtype(param: Tensor) -> torch.dtype:
    """The second moment underflows in float16."""
    return torch.float32 if param.dtype == torch.float16 else param.dtype


def copy_like(param: Tensor, value: Tensor, dtype: torch.dtype) -> Tensor | None:
    return torch.empty_like(param, dtype=dtype).copy_(value) if value.shape == param.shape else None


def restore_moment(group: dict[str, Any], param: Tensor, name: str, value: Any) -> Tensor | None:
    return copy_like(param, value, moment_dtype(param)) if name in ("exp_avg", "exp_avg_sq") else None


def is_captured(param: Tensor) -> bool:
    return param.is_cuda and torch.cuda.is_current_stream_capturing()


def with_moments(state: dict[str, Any], param: Tensor, step: object) -> dict[str, Any]:
    """The state, which if it was empty now has this count and moments of zero."""
    if not state:
        if is_captured(param):  # each replay would make them again
            raise RuntimeError("take one step before capturing, with gradients for the same parameters")
        state["step"] = step
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = torch.zeros_like(param, dtype=moment_dtype(param))
    return state


@contextmanager
def restoring(optimizer: Optimizer, restore: Restore, *own_options: str) -> Iterator[None]:
    """Around `Optimizer.load_state_dict`, which rounds every entry to its parameter's type.

    The entries are put right between the user's hooks: from what the last pre-hook gives, and before the first
    post-hook. One of `own_options` that the checkpoint lacks keeps its value.
    """
    given: StateDict = {}
    before = list(optimizer.param_groups)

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
        optimizer.register_load_state_dict_pre_hook(lambda _, final: given.update(final)),
        optimizer.register_load_state_dict_post_hook(finish, prepend=True),
    ):
        yield
