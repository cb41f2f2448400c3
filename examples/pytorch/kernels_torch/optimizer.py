"""AdamW, with a state dict that `torch.optim.AdamW` shares."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from math import inf
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from ._library import ops

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


def _moment_dtype(param: Tensor) -> torch.dtype:
    """The second moment underflows in float16."""
    return torch.float32 if param.dtype == torch.float16 else param.dtype


def _refuse_capture(param: Tensor) -> None:
    """State that is made inside a graph would be made again by each replay."""
    if param.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("AdamW: take one step before capturing, with gradients for the same parameters")


class AdamW(torch.optim.Optimizer):
    """The formula, arguments and defaults of `torch.optim.AdamW`.

    Step counts stay on the device, so a step can be captured in a CUDA graph after a first one has made the state.
    To change the rate between replays, give `lr` as a float32 scalar on that device. Parameters that have always been
    stepped together share one count, which lets them share a launch.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        for name, value in (("lr", lr), ("eps", eps), ("weight_decay", weight_decay)):
            if not 0 <= value < inf:
                raise ValueError(f"AdamW: {name} must be finite and at least 0, but is {value}")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"AdamW: betas must be two numbers in [0, 1), but is {betas}")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": True})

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
        """As in PyTorch, each parameter gets a float32 step count of its own, on the CPU."""
        saved = super().state_dict()
        saved["state"] = {
            key: state | {"step": state["step"].to("cpu", torch.float32)}
            for key, state in saved["state"].items()
            if state
        }
        return saved

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Takes the state of this class, of `torch.optim.AdamW` or of `torch.optim.Adam`."""
        super().load_state_dict(state_dict)
        keys = chain.from_iterable(group["params"] for group in state_dict["param_groups"])
        for group in self.param_groups:
            counts: dict[tuple[torch.device, torch.dtype, int], Tensor] = {}
            for param, key in zip(group["params"], keys, strict=False):
                if not (state := self.state.get(param)):
                    continue
                # The base class has rounded the moments to the parameter's type, and has kept their layout.
                saved = state_dict["state"].get(key, state)
                for name in state.keys() & _MOMENTS:
                    state[name] = torch.empty_like(param, dtype=_moment_dtype(param)).copy_(saved[name])
                steps = int(state["step"])
                count = torch.full((), steps, dtype=torch.int32, device=param.device)
                state["step"] = counts.setdefault((param.device, param.dtype, steps), count)

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # Bookkeeping around one launch: nothing to fuse.
    def _update(self) -> None:
        for group in self.param_groups:
            lr = group["lr"]
            for params in self._by_step_count(group):
                states = [self.state[param] for param in params]
                count = states[0]["step"]
                lr_on_device = isinstance(lr, Tensor) and lr.is_cuda
                ops.adam_step(
                    params,
                    [param.grad for param in params],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [state["max_exp_avg_sq"] for state in states] if group["amsgrad"] else [],
                    count,
                    lr.to(count.device, torch.float32).reshape(()) if lr_on_device else None,
                    0.0 if lr_on_device else float(lr),
                    *group["betas"],
                    group["eps"],
                    group["weight_decay"],
                    group.get("decoupled_weight_decay", True),
                    group["maximize"],
                )

    def _by_step_count(self, group: dict[str, Any]) -> list[list[Tensor]]:
        """The parameters that have gradients, in lists that each have one count to themselves."""
        new_counts: dict[tuple[torch.device, torch.dtype], Tensor] = {}
        stepping: defaultdict[int, list[Tensor]] = defaultdict(list)
        resting: set[int] = set()
        for param in group["params"]:
            if param.grad is None:
                if self.state.get(param):
                    resting.add(id(self.state[param]["step"]))
                continue
            if param.grad.layout != torch.strided:
                raise ValueError("AdamW: grad must be dense")
            if not (state := self.state[param]):
                _refuse_capture(param)
                kind = (param.device, param.dtype)
                if kind not in new_counts:
                    new_counts[kind] = torch.zeros((), dtype=torch.int32, device=param.device)
                state["step"] = new_counts[kind]
                for name in _MOMENTS if group["amsgrad"] else _MOMENTS[:2]:
                    state[name] = torch.zeros_like(param, dtype=_moment_dtype(param))
            stepping[id(state["step"])].append(param)
        for shared in stepping.keys() & resting:
            _refuse_capture(stepping[shared][0])
            own = self.state[stepping[shared][0]]["step"].clone()
            for param in stepping[shared]:
                self.state[param]["step"] = own
        return list(stepping.values())
