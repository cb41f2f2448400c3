"""Finds the modules after a convolution that its epilogue can stand for, in inference."""

from typing import Any

from torch import nn
from torch.nn.modules import module as hooks

from ._wrappers import ACTIVATIONS, OWN_BATCH_NORMS
from .conv import SparseConvolution

_NORMS = {*OWN_BATCH_NORMS, *OWN_BATCH_NORMS.values()}


def _is_watched(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)


def folded_epilogue(modules: list[Any], start: int) -> tuple[int, tuple[Any, ...] | None]:
    """How many modules after `modules[start]` fold into it, and the epilogue that does their work."""
    conv = modules[start]
    if not isinstance(conv, SparseConvolution) or type(conv).forward is not SparseConvolution.forward:
        return 0, None
    if _is_watched(conv) or hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        return 0, None
    later = modules[start + 1 : start + 3]
    folded = 0
    statistics: tuple[Any, ...] = (None, None, None, None, 0.0)
    if later and type(later[0]) in _NORMS:
        norm = later.pop(0)
        mean = norm.running_mean
        if norm.training or mean is None or _is_watched(norm):
            return 0, None
        folded, statistics = 1, (mean, norm.running_var, norm.weight, norm.bias, norm.eps)
    activation, slope = "none", 0.0
    if later and type(later[0]) in ACTIVATIONS and not _is_watched(later[0]):
        options = vars(later[0])
        if options.get("approximate", "none") == "none":
            folded, activation, slope = folded + 1, ACTIVATIONS[type(later[0])], options.get("negative_slope", 0.0)
    return folded, (*statistics, None, activation, slope) if folded else None
