"""DirectVoxGO's optimiser, for voxel grids of which a batch of rays reaches only a part."""

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT, StateDict

from ._compact import check_compact_options
from ._functions import adam_upd, adam_upd_with_perlr, masked_adam_upd
from ._state import is_captured, moments_of, restore_moment, restoring


class MaskedAdam(Optimizer):
    """DirectVoxGO's optimiser, for voxel grids of which a batch of rays reaches only a part.

    In a group with `"skip_zero_grad": True`, an element whose gradient is zero stays as it is, and so do its moments.

    Args:
        params: Parameters, or groups of them.
        lr, betas, eps: As in `adam_upd`.
        moment_bits: As in `AdamW`.

    Raises:
        ValueError: A number is out of range.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        *,
        moment_bits: int | None = None,
    ) -> None:
        if not (lr >= 0 and eps >= 0 and len(betas) == 2 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError(
                f"MaskedAdam: needs lr >= 0, eps >= 0 and two betas in [0, 1), but has {lr}, {eps}, {betas}"
            )
        ours = {} if moment_bits is None else {"moment_bits": moment_bits}
        check_compact_options("MaskedAdam", ours)
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "skip_zero_grad": False} | ours)
        self.per_lr: Tensor | None = None

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"per_lr": self.per_lr}

    def set_pervoxel_lr(self, count: Tensor) -> None:
        """Gives a rate per element to the parameters of the first one's shape. They then skip nothing.

        Args:
            count: Of that shape, such as the views that see each voxel. A rate is scaled by its share of the largest
                count.

        Raises:
            ValueError: `count` has another shape, or nothing above 0.
        """
        first = self.param_groups[0]["params"][0]
        if count.shape != first.shape:
            raise ValueError(f"MaskedAdam: count must have shape {list(first.shape)}, but has {list(count.shape)}")
        if not (largest := count.max()) > 0:
            raise ValueError(f"MaskedAdam: the largest count must be above 0, but is {largest.item()}")
        self.per_lr = count.float() / largest

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Updates every parameter that has a gradient.

        Raises:
            RuntimeError: A CUDA graph is being captured. The step's count is on the host.
        """
        for group in self.param_groups:
            check_compact_options("MaskedAdam", group)
            for param in (param for param in group["params"] if param.grad is not None):
                if is_captured(param):
                    raise RuntimeError("MaskedAdam: a CUDA graph cannot hold a step, whose count is on the host")
                state = self.state[param]
                state.setdefault("step", 0)
                tensors = (param, param.grad, *moments_of("MaskedAdam", state, group, param))
                options = (int(state["step"]) + 1, group["betas"][0], group["betas"][1], group["lr"], group["eps"])
                if self.per_lr is not None and self.per_lr.shape == param.shape:
                    adam_upd_with_perlr(*tensors, self.per_lr, *options)
                else:
                    (masked_adam_upd if group["skip_zero_grad"] else adam_upd)(*tensors, *options)
                state["step"] += 1

    def state_dict(self) -> StateDict:
        """The state, with the rates as `per_lr` of its first group."""

        def add_rates(_: Optimizer, saved: StateDict) -> None:
            if self.per_lr is not None:
                saved["param_groups"][0]["per_lr"] = self.per_lr

        with self.register_state_dict_post_hook(add_rates, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Loads a state without rounding it.

        Args:
            state_dict: If it has no rates, those that were set stay.
        """

        def take_rates(_: Optimizer) -> None:
            first = self.param_groups[0]
            if "per_lr" in first:
                self.per_lr = first.pop("per_lr").to(first["params"][0].device)

        with (
            restoring(self, restore_moment, "skip_zero_grad"),
            self.register_load_state_dict_post_hook(take_rates, True),
        ):
            super().load_state_dict(state_dict)
