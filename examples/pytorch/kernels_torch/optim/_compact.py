"""The compact state: which parameters have it, and its conversion from and to floats."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, StateDict

from .._ops.library import ops
from ._shards import is_flattened, local

VERSION = 1
OPTIONS = ("moment_bits", "master_bits", "compact_version")
FLOAT_MOMENTS = ("exp_avg", "exp_avg_sq")
_LEAST_ELEMENTS = 4096
_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def check_compact_options(name: str, group: dict[str, Any]) -> None:
    if (version := group.get("compact_version", VERSION)) != VERSION:
        raise ValueError(f"{name}: the compact state has version {version}, but this release reads only {VERSION}")
    if (bits := group.get("moment_bits")) not in (None, 8, 32):
        raise ValueError(f"{name}: moment_bits must be 8, 32 or None, but is {bits}")
    if bits == 8 and group.get("amsgrad"):
        raise ValueError(f"{name}: moment_bits=8 cannot hold the third moment of amsgrad")


def has_compact_moments(group: dict[str, Any], param: Tensor) -> bool:
    return group.get("moment_bits") == 8 and param.dtype in _TYPES and param.numel() >= _LEAST_ELEMENTS


def holds_packed(state: dict[str, Any]) -> bool:
    """Whether the moments are as the kernel takes them, and the user has not put float ones beside them."""
    codes = state.get("moments")
    return (
        codes is not None
        and codes.dtype is torch.uint8
        and codes.stride(-1) == 1
        and state.keys().isdisjoint(FLOAT_MOMENTS)
    )


def _new_codes(like: Any) -> Tensor:
    """Zeros: the two bytes of an int16 for each element, which collectives can move, and every float type can hold."""
    if hasattr(like, "to_local"):
        from torch.distributed.tensor import zeros

        return zeros(*like.shape, 2, dtype=torch.uint8, device_mesh=like.device_mesh, placements=like.placements)
    return _zeros(like, torch.int16).unsqueeze(-1).view(torch.uint8)


def codes_like(param: Tensor, codes: Tensor) -> Tensor:
    """A copy as the kernel takes it. Densification appends float zeros, so the codes may have become floats."""
    if codes.shape != (*param.shape, 2):
        raise ValueError(f"state['moments'] must have shape {[*param.shape, 2]}, but has {list(codes.shape)}")
    return _new_codes(param).copy_(codes)


def _convert(packs: bool, param: Tensor, moments: list[Tensor] | None, masters: list[Tensor] | None) -> None:
    parts = (*(moments or (None, None, None)), *(masters or (None, None)))
    ops.adam_convert_state(*(local(part, param) for part in (param.detach(), *parts)), packs)


def unpack_moments(state: dict[str, Any], param: Tensor) -> None:
    """Leaves float moments. One that the user has put there stays."""
    if "moments" in state:
        floats = [_zeros(param, torch.float32) for _ in FLOAT_MOMENTS]
        _convert(False, param, [*floats, codes_like(param, state["moments"])], None)
        state |= dict(zip(FLOAT_MOMENTS, floats, strict=True)) | state
        del state["moments"]


def pack_moments(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> None:
    """Leaves compact moments: of what the state held, or of zeros."""
    if is_flattened(param):
        raise ValueError("moment_bits=8 does not work under FullyShardedDataParallel; use fully_shard")
    group["compact_version"] = VERSION
    if state.keys().isdisjoint(FLOAT_MOMENTS):
        state["moments"] = codes_like(param, state["moments"]) if "moments" in state else _new_codes(param)
        return
    unpack_moments(state, param)
    floats = [state[name] if name in state else _zeros(param, torch.float32) for name in FLOAT_MOMENTS]
    _convert(True, param, [*floats, codes := _new_codes(param)], None)
    state["moments"] = codes
    for name in FLOAT_MOMENTS:
        state.pop(name, None)


def unpack_master(state: dict[str, Any], param: Tensor) -> None:
    """Leaves a float master weight."""
    master = param.detach().float()
    if "correction" in state:
        _convert(False, param, None, [master, state.pop("correction").to(param.device, torch.int8)])
    state["master"] = master


def pack_master(state: dict[str, Any], group: dict[str, Any], param: Tensor) -> None:
    """Leaves a correction."""
    group["compact_version"] = VERSION
    correction = _zeros(param, torch.int8)
    if "master" in state:
        _convert(True, param, None, [state.pop("master"), correction])
    state["correction"] = correction


def _zeros(param: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(param, dtype=dtype)


@torch.no_grad()
def float_state_dict(optimizer: Optimizer) -> StateDict:
    """An optimiser's state dict without `moment_bits` and `master_bits`, which `torch.optim.AdamW` can load.

    8-bit moments become float32 ones, and a 24-bit master becomes `state["master"]`. The optimiser does not change.
    The other direction needs no call: an optimiser with these options loads a state dict of floats.

    Args:
        optimizer: `AdamW`, `SelectiveAdam` or `MaskedAdam`, or a `ZeroRedundancyOptimizer` over one.
    """
    saved = optimizer.state_dict()
    states, groups = {key: dict(state) for key, state in saved["state"].items()}, []
    for group, own in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        groups.append({name: value for name, value in group.items() if name not in OPTIONS})
        groups[-1] |= {"master_weights": True} if group.get("master_bits") else {}
        for key, param in zip(group["params"], own["params"], strict=True):
            unpack_moments(state := states.get(key, {}), param)
            if "correction" in state:
                unpack_master(state, param)
    return saved | {"state": states, "param_groups": groups}
