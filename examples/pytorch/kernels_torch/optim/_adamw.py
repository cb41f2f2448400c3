"""`torch.optim.AdamW`, on our kernels."""

from collections.abc import Callable
from itertools import accumulate, repeat
from math import inf
from operator import is_
from sys import float_info
from typing import Any, overload

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, ParamsT, StateDict

from .._ops.library import ops
from ._compact import check_compact_options, pack_master, unpack_master
from ._shards import clipped_together, first_index, local, sum_of_squares, watch_for_sharding
from ._state import (
    MOMENTS,
    copy_like,
    has_moments,
    is_count,
    make_moments,
    new_count,
    refuse_capture,
    restore_moment,
    restoring,
)

_PRECISION = ("master_weights", "master_bits", "moment_bits")
# Older checkpoints lack these.
_LATER_OPTIONS: dict[str, Any] = {"foreach": None, "fused": None, "decoupled_weight_decay": True}
_LATER_OPTIONS |= dict.fromkeys(("amsgrad", "maximize", "capturable", "differentiable"), False)


def _master_name(group: dict[str, Any], param: Tensor) -> str | None:
    """The entry of the state that extends the parameter, if it has one."""
    if param.dtype == torch.bfloat16 and group.get("master_bits") == 24:
        return "correction"
    wanted = group.get("master_weights") or group.get("master_bits")
    return "master" if wanted and param.dtype in (torch.float16, torch.bfloat16) else None


def _restore(group: dict[str, Any], param: Tensor, name: str, value: Any) -> Tensor | None:
    if name == "step":
        return new_count(value, param)
    if name in ("master", "correction"):
        return copy_like(param, value, torch.float32 if name == "master" else torch.int8)
    return restore_moment(group, param, name, value)


def _has_arrays(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> bool:
    master = _master_name(group, param)
    if master == "correction" and master in state and state[master].dtype is not torch.int8:
        return False
    return (master is None or master in state) and has_moments(state, group, param)


def _complete(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> None:
    """Makes what is missing of a state, and brings what the user has put there to the kernel's type and device."""
    if param.grad is not None and param.grad.layout is not torch.strided:
        raise ValueError("AdamW: grad must be dense")
    has_count = is_count(state.get("step"), param)
    if has_count and _has_arrays(state, group, param):
        return
    refuse_capture("AdamW", param)
    if not has_count:
        count = state.get("step")
        state["step"] = (
            torch.zeros((), dtype=torch.float32, device=param.device) if count is None else new_count(count, param)
        )
    make_moments(state, group, param)
    master = _master_name(group, param)
    if master == "master" and master not in state:
        unpack_master(state, param)
    elif master == "correction" and master not in state:
        pack_master(state, group, param)
    elif master == "correction":
        state[master] = state[master].to(torch.int8)


def _check_options(group: dict[str, Any]) -> None:
    if (limit := group.get("max_grad_norm")) is not None and not limit > 0:
        raise ValueError(f"AdamW: max_grad_norm must be above 0, or None, but is {limit}")
    if (bits := group.get("master_bits")) not in (None, 24, 32):
        raise ValueError(f"AdamW: master_bits must be 24, 32 or None, but is {bits}")
    check_compact_options("AdamW", group)
    option = "master_bits=24" if bits == 24 else "stochastic_rounding" if group.get("stochastic_rounding") else None
    has_floats = group.get("master_weights") or bits == 32
    if option and not has_floats and any(param.dtype == torch.float16 for param in group["params"]):
        raise ValueError(f"AdamW: {option} is for bfloat16; float16 parameters need master_weights")


class AdamW(torch.optim.AdamW):
    """`torch.optim.AdamW` on our kernels, with its formula, defaults and state dict.

    A step takes few launches, and keeps each parameter's count on its device. So it can be captured in a CUDA graph,
    after a first step has made the state. The last six arguments are ours. A group may have its own values of them,
    and the state dict keeps those.

    Args:
        params: Parameters, or groups of them, of any devices and types.
        lr: The learning rate. To change it between a graph's replays, give a tensor on the GPU.
        betas, eps, weight_decay, amsgrad, maximize: As in PyTorch.
        foreach, capturable: Accepted. They change nothing in a step.
        differentiable: Must be False.
        fused: As in PyTorch, lets the step unscale a GradScaler's gradients and skip an overflow, so that the host
            never waits for the GPU.
        master_weights: Steps a 16-bit parameter as a float32 copy, `state["master"]`, with float32 moments. If you
            write the parameter between steps, the next one starts from your value.
        stochastic_rounding: Rounds a bfloat16 parameter and its moments up or down at random, without bias.
        seed: With the step and the element's place, it alone decides that rounding. Ranks that share it stay equal.
        max_grad_norm: The step sees the gradients clipped by the norm of all of them, which is then `grad_norm`. If
            that is not finite, the group's step is skipped. `.grad` changes only under a GradScaler.
        moment_bits: With 8, both moments share two bytes, `state["moments"]`, and `betas` are at most 0.99 and 0.9999.
            Parameters of under 4,096 elements keep float32 moments, as all do with 32. Double and complex ones keep
            their own.
        master_bits: With 24, a bfloat16 parameter has 8 more bits, `state["correction"]`, in place of a float32 copy.
            32 is `master_weights`.

    Raises:
        ValueError: A number is out of range; `stochastic_rounding` or `master_bits=24` is asked for float16; or
            `moment_bits=8` is asked with `amsgrad`.
    """

    grad_norm: Tensor | None = None

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        master_weights: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        max_grad_norm: float | None = None,
        moment_bits: int | None = None,
        master_bits: int | None = None,
    ) -> None:
        if len(betas) != 2:
            raise ValueError(f"AdamW: betas must be two numbers, but is {betas}")
        for name, words, value, limit in (
            ("lr", "learning rate", lr, inf),
            ("eps", "epsilon value", eps, inf),
            ("betas", "beta parameter at index 0", betas[0], 1),
            ("betas", "beta parameter at index 1", betas[1], 1),
            ("weight_decay", "weight_decay value", weight_decay, inf),
        ):
            if not (isinstance(value, Tensor) and value.numel() != 1) and not 0 <= value < limit:
                raise ValueError(f"Invalid {words}: {value} ({name} must be in [0, {limit}))")
        self._checked_counts: dict[int, list[Tensor]] = {}  # by group
        first, second = (beta if isinstance(beta, Tensor) else float(beta) for beta in betas)
        flags: Any = {"maximize": maximize, "capturable": capturable, "differentiable": differentiable}
        super().__init__(params, lr, (first, second), eps, weight_decay, amsgrad, foreach=foreach, fused=fused, **flags)
        # Options at their defaults are left out, so that the state dict stays that of PyTorch.
        ours = {"master_weights": master_weights, "stochastic_rounding": stochastic_rounding, "seed": seed}
        self.defaults |= {name: value for name, value in ours.items() if value}
        optional = {"max_grad_norm": max_grad_norm, "moment_bits": moment_bits, "master_bits": master_bits}
        self.defaults |= {name: value for name, value in optional.items() if value is not None}
        for group in self.param_groups:
            group.update(self.defaults | group)
            _check_options(group)
        watch_for_sharding()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unlike the base class, it keeps the L2 decay of a checkpoint of `torch.optim.Adam`."""
        Optimizer.__setstate__(self, state)
        self._checked_counts = {}
        for group in self.param_groups:
            for name, default in _LATER_OPTIONS.items():
                group.setdefault(name, default)

    @overload
    def step(self, closure: None = None) -> None: ...

    @overload
    def step(self, closure: Callable[[], float]) -> float: ...

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Updates every parameter that has a gradient, and returns the closure's loss.

        Args:
            closure: Computes the loss and the gradients again.

        Raises:
            ValueError: A gradient is sparse, or `max_grad_norm` would see one rank's gradients alone, as under FSDP1.
            RuntimeError: A CUDA graph is being captured before a first step has made the state.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._update()
        return loss

    def state_dict(self) -> StateDict:
        """As in PyTorch, the counts are on the CPU unless their group is `capturable` or `fused`."""

        def move_counts(_: Optimizer, saved: StateDict) -> None:
            for group in saved["param_groups"]:
                for key in () if group.get("capturable") or group.get("fused") else group["params"]:
                    state = saved["state"].get(key, {})
                    if isinstance(state.get("step"), Tensor) and not state["step"].is_meta:
                        saved["state"][key] = state | {"step": state["step"].to("cpu", torch.float32, copy=True)}

        with self.register_state_dict_post_hook(move_counts, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Loads a state without rounding it.

        Args:
            state_dict: Of this class, of `torch.optim.AdamW`, or of `torch.optim.Adam`, whose L2 decay is kept.
                Options of ours that it lacks stay, and the next step converts the state for them.
        """
        with restoring(self, _restore, "master_weights", "master_bits", "stochastic_rounding", "seed", "max_grad_norm"):
            super().load_state_dict(state_dict)

    @_disable_dynamo  # Nothing here can be fused. Unlike torch.compiler.disable, it spares `import` the compiler.
    @torch.no_grad()
    def _update(self) -> None:
        starts = accumulate((len(group["params"]) for group in self.param_groups), initial=0)
        work = [(group, next(starts), self._tensors_of(i, group)) for i, group in enumerate(self.param_groups)]
        work = [(group, start, lists) for group, start, lists in work if lists[0]]
        loss_scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        squares = None
        if any(group.get("max_grad_norm") for group, *_ in work):
            squares = sum_of_squares(clipped_together(self))
        for group, start, lists in work:
            clip_scale, skip = None, found_inf
            if limit := group.get("max_grad_norm"):
                self.grad_norm, clip_scale, skip = ops.adam_clip(
                    squares, loss_scale, found_inf, min(limit, float_info.max)
                )
            lr, stochastic = group["lr"], bool(group.get("stochastic_rounding"))
            lr_on_device = isinstance(lr, Tensor) and not lr.is_cpu
            ops.adamw.default(
                *lists,
                lr if lr_on_device else None,
                loss_scale,
                skip,
                clip_scale,
                0.0 if lr_on_device else float(lr),
                *map(float, group["betas"]),
                group["eps"],
                group["weight_decay"],
                group.get("decoupled_weight_decay", True),
                group["maximize"],
                stochastic,
                group.get("seed", 0),
                _rounding_keys(group, start) if stochastic or "compact_version" in group else [],
            )

    def _tensors_of(self, index: int, group: dict[str, Any]) -> list[list[Tensor]]:
        """This rank's part of the parameters that have gradients; of the gradients, the three moments, and the master
        weights of those that have them; and the counts."""
        if group.get("differentiable"):
            raise NotImplementedError("AdamW: differentiable=True is not supported")
        _check_options(group)
        grads = [param.grad for param in group["params"]]
        params = [param for param, grad in zip(group["params"], grads, strict=True) if grad is not None]
        grads = [grad for grad in grads if grad is not None]
        states = list(map(self.state.__getitem__, params))
        # Looking at every tensor would be a good part of a step's time. So the counts that passed are remembered.
        counts, known = [state.get("step") for state in states], self._checked_counts.get(index, ())
        is_known = len(counts) == len(known) and all(map(is_, counts, known))
        is_plain, last = not any(map(group.get, _PRECISION)), MOMENTS[2 if group["amsgrad"] else 1]
        if is_plain:
            is_known = is_known and all(last in state and state[last].dtype is not torch.float16 for state in states)
        else:
            is_known = is_known and all(map(_has_arrays, states, repeat(group), params))
        if not is_known:
            for state, param in zip(states, params, strict=True):
                _complete(state, group, param)
            counts = self._checked_counts[index] = [state["step"] for state in states]
        moments = [[state[name if name in state else "moments"] for state in states] for name in MOMENTS[:2]]
        lists = [params, grads, *moments, [state[last] for state in states] if group["amsgrad"] else []]
        if any(hasattr(kind, "to_local") for kind in set(map(type, params))):
            lists = [list(map(local, tensors, params)) for tensors in lists]
        named = () if is_plain else zip(states, params, map(_master_name, repeat(group), params), strict=True)
        return [*lists, [local(state[name], param) for state, param, name in named if name], counts]


def _rounding_keys(group: dict[str, Any], start: int) -> list[int]:
    """For each parameter with a gradient: its index in the optimiser, and that of this rank's first element."""
    stepped = ((i, param) for i, param in enumerate(group["params"], start) if param.grad is not None)
    return [number for i, param in stepped for number in (i, first_index(param))]
