"""gsplat's optimiser, which steps only the Gaussians that a camera saw."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from .._ops.library import ops
from ._compact import check_compact_options
from ._state import is_count, moments_of, new_count, refuse_capture, restore_moment, restoring


class SelectiveAdam(torch.optim.Adam):
    """gsplat's optimiser: Adam without bias correction, on the visible rows alone.

    Args:
        params: Parameters that all have the same rows, or groups of them.
        eps, betas: As in `torch.optim.Adam`.
        row_steps: Each row counts its own steps, and has Adam's bias correction by them. Densification must then add
            and remove the rows of `state["row_steps"]` with those of the moments, as gsplat's does.
        moment_bits: As in `AdamW`. Densification must then edit `state["moments"]`, as gsplat's does.
    """

    def __init__(
        self,
        params: ParamsT,
        eps: float,
        betas: tuple[float, float],
        *,
        row_steps: bool = False,
        moment_bits: int | None = None,
    ) -> None:
        super().__init__(params, eps=eps, betas=betas)
        ours = ({"row_steps": True} if row_steps else {}) | (
            {} if moment_bits is None else {"moment_bits": moment_bits}
        )
        for options in (self.defaults, *self.param_groups):
            options.update(ours | options)
            check_compact_options("SelectiveAdam", options)

    @torch.no_grad()
    def step(self, visibility: Tensor) -> None:  # type: ignore[override]
        """Updates the visible rows. The others and their moments stay as they are.

        Args:
            visibility: [rows], not zero where a row is visible.

        Raises:
            ValueError: A parameter, or its `row_steps`, has another number of rows.
        """
        visible = (visibility if visibility.dtype == torch.bool else visibility != 0).flatten()
        work = [(group, param) for group in self.param_groups for param in group["params"] if param.grad is not None]
        counts = [self._row_steps(group, param, len(visible)) for group, param in work]
        for (group, param), row_steps in zip(work, counts, strict=True):
            check_compact_options("SelectiveAdam", group)
            moments = moments_of("SelectiveAdam", state := self.state[param], group, param)
            if "step" not in state:
                state["step"] = torch.tensor(0.0)
            if row_steps is not None:
                state["row_steps"] = row_steps
            # Only the rounding of compact moments needs the steps counted.
            if "moments" in state and not is_count(state["step"], param):
                refuse_capture("SelectiveAdam", param)
                state["step"] = new_count(state["step"], param)
            tensors = (param, param.grad, *moments, state["step"] if "moments" in state else None, row_steps, visible)
            ops.selective_adam.default(*tensors, float(group["lr"]), *map(float, group["betas"]), group["eps"])

    def _row_steps(self, group: dict[str, Any], param: Tensor, rows: int) -> Tensor | None:
        """Checks the rows first. Densification appends float zeros, so the counts may have become floats."""
        if param.dim() == 0 or len(param) != rows:
            raise ValueError(
                f"SelectiveAdam: visibility has {rows} rows, but a parameter has shape {list(param.shape)}"
            )
        if not group.get("row_steps"):
            return None
        steps: Tensor | None = self.state.get(param, {}).get("row_steps")
        if steps is None:
            return param.new_zeros(rows, dtype=torch.int32)
        if steps.shape != (rows,):
            raise ValueError(
                f"SelectiveAdam: state['row_steps'] has shape {list(steps.shape)}, but its parameter has {rows} rows; "
                "add and remove its rows with those of the moments"
            )
        return steps.to(param.device, torch.int32)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Loads a state without rounding it.

        Args:
            state_dict: Of this class or of gsplat's.
        """

        def restore(group: dict[str, Any], param: Tensor, name: str, value: Any) -> Any:
            if name == "row_steps":
                return value.to(param.device, torch.int32, copy=True)
            return restore_moment(group, param, name, value)

        with restoring(self, restore, "row_steps"):
            super().load_state_dict(state_dict)
