"""`torch.optim.AdamW`, on our kernels."""

from collections.abc import Callable
from itertools import chain
from math import inf
from operator import is_, itemgetter
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT, StateDict

from ._library import ops, register_in_place

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
_LATER_OPTIONS = {  # which older checkpoints lack
    "amsgrad": False,
    "maximize": False,
    "foreach": None,
    "capturable": False,
    "differentiable": False,
    "fused": None,
    "decoupled_weight_decay": True,
}


def _moment_dtype(param: Tensor) -> torch.dtype:
    """The second moment underflows in float16."""
    return torch.float32 if param.dtype == torch.float16 else param.dtype


def _new_count(steps: float | Tensor, param: Tensor) -> Tensor:
    return torch.as_tensor(steps).to(param.device, torch.float32, copy=True).reshape(())


def _local(tensor: Any, param: Any) -> Any:
    """This rank's shard of a DTensor, placed as the parameter's is."""
    if not hasattr(tensor, "to_local"):
        return tensor
    if tensor.placements != param.placements:
        tensor = tensor.redistribute(placements=param.placements)
    return tensor.to_local()


def _has_moments(states: list[dict[str, Any]], name: str) -> bool:
    return all(name in state and state[name].dtype is not torch.float16 for state in states)


def _complete(state: dict[str, Any], param: Tensor, grad: Tensor, names: tuple[str, ...]) -> None:
    """Makes what is missing of a state, and brings what the user has put there to the kernel's type and device."""
    if grad.layout is not torch.strided:
        raise ValueError("AdamW: grad must be dense")
    count = state.get("step")
    has_count = type(count) is Tensor and count.dtype is torch.float32 and count.device == param.device
    if has_count and _has_moments([state], names[-1]):
        return
    # What is made inside a graph would be made again by each replay.
    if param.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("AdamW: take one step before capturing, with gradients for the same parameters")
    if count is None:
        state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
    elif not has_count:
        state["step"] = _new_count(count, param)
    for name in names:
        if name not in state:
            state[name] = torch.zeros_like(param, dtype=_moment_dtype(param))
        elif state[name].dtype == torch.float16:
            state[name] = state[name].float()


class AdamW(torch.optim.AdamW):
    """The formula, arguments, defaults and state of `torch.optim.AdamW`.

    `foreach`, `fused` and `capturable` change nothing: a step always takes few launches, and keeps each parameter's
    count on its device. So it can be captured in a CUDA graph, after a first one has made the state. To change the rate
    between replays, give `lr` as a tensor on that device.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets `grad_scale` and `found_inf`, and does not read them back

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
        super().__init__(
            params,
            lr,
            (first, second),
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
        )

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
        """Updates every parameter that has a gradient."""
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
        """Takes the state of this class, of `torch.optim.AdamW` or of `torch.optim.Adam`."""
        # The base class rounds the moments to the parameter's type. They are put right between the user's hooks: from
        # what the last pre-hook gives, and before the first post-hook.
        given: StateDict = {}
        with (
            self.register_load_state_dict_pre_hook(lambda _, final: given.update(final)),
            self.register_load_state_dict_post_hook(lambda _: self._copy_state(given), prepend=True),
        ):
            super().load_state_dict(state_dict)

    @torch.no_grad()
    def _copy_state(self, given: StateDict) -> None:
        keys = chain.from_iterable(group["params"] for group in given["param_groups"])
        params = chain.from_iterable(group["params"] for group in self.param_groups)
        for param, key in zip(params, keys, strict=True):
            for name, value in given["state"].get(key, {}).items():
                if name == "step":
                    self.state[param][name] = _new_count(value, param)
                elif name in _MOMENTS and value.shape == param.shape:
                    self.state[param][name] = torch.empty_like(param, dtype=_moment_dtype(param)).copy_(value)

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # Bookkeeping around one call: nothing to fuse.
    @torch.no_grad()
    def _update(self) -> None:
        for group, lists in [(group, self._tensors_of(i, group)) for i, group in enumerate(self.param_groups)]:
            if not lists[0]:
                continue
            lr = group["lr"]
            lr_on_device = isinstance(lr, Tensor) and not lr.is_cpu
            ops.adamw.default(
                *lists,
                lr if lr_on_device else None,
                getattr(self, "grad_scale", None),
                getattr(self, "found_inf", None),
                0.0 if lr_on_device else float(lr),
                *map(float, group["betas"]),
                group["eps"],
                group["weight_decay"],
                group.get("decoupled_weight_decay", True),
                group["maximize"],
            )

    def _tensors_of(self, index: int, group: dict[str, Any]) -> list[list[Tensor]]:
        """The parameters that have gradients, those gradients, the three moments and the counts."""
        if group.get("differentiable"):
            raise NotImplementedError("AdamW: differentiable=True is not supported")
        names = _MOMENTS if group["amsgrad"] else _MOMENTS[:2]
        grads = [param.grad for param in group["params"]]
        params = [param for param, grad in zip(group["params"], grads, strict=True) if grad is not None]
        grads = [grad for grad in grads if grad is not None]
        states = list(map(self.state.__getitem__, params))
        # Looking at every tensor would be a good part of a step's time. So the counts that passed are remembered.
        counts, known = [state.get("step") for state in states], self._checked_counts.get(index, ())
        if len(counts) != len(known) or not all(map(is_, counts, known)) or not _has_moments(states, names[-1]):
            for state, param, grad in zip(states, params, grads, strict=True):
                _complete(state, param, grad, names)
            counts = self._checked_counts[index] = [state["step"] for state in states]
        lists = [params, grads, *(list(map(itemgetter(name), states)) if name in names else [] for name in _MOMENTS)]
        if any(hasattr(kind, "to_local") for kind in set(map(type, params))):
            lists = [list(map(_local, tensors, params)) for tensors in lists]
        return [*lists, counts]


register_in_place("adamw")
