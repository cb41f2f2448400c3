"""The state of a short causal convolution, alone or fused with the convolution.

`parts` is one to three tensors such as q, k and v, each [sequences, tokens, dim]. Column slices of one projection are
read in place. The channels are theirs in turn, and a state is [sequences, channels, history].
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.library import register_fake

from ._library import empty_gradients, ops, register_in_place
from ._types import autocast, cast, is_autocast, widest

_causal_conv = ops.causal_conv.default
_causal_conv_update = ops.causal_conv_update.default


def recurrent_state(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's state followed by its tokens, as [sequences, channels, history + tokens], and the new state."""
    parts = _listed(parts)
    dtype = widest(*parts, state)
    conv_x, new_state = ops.recurrent_state([cast(part, dtype) for part in parts], cast(state, dtype))
    return conv_x, cast(new_state, state.dtype)


def causal_conv(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    silu: bool = False,
    offsets: Tensor | None = None,
) -> tuple[list[Tensor], Tensor]:
    """The depthwise convolution of each part, and the new state. `weight` is [channels, history + 1].

    Without a `state` it starts from zeros. With `offsets`, which is [sequences + 1], the batch is ragged and each part
    is [1, all tokens, dim]. An offset counts as at least the one before it, and tokens of no sequence give zeros.
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias, state = list(map(autocast, parts)), autocast(weight), autocast(bias), autocast(state)
    dtype = _conv_type(parts, weight, bias, state)
    start = state if state is None or state.dtype.itemsize > dtype.itemsize else cast(state, dtype)
    tokens = [cast(part, dtype) for part in parts]
    *outputs, new_state = _causal_conv(tokens, cast(weight, dtype), cast(bias, dtype), start, offsets, silu)
    return _in_types_of(parts, outputs), cast(new_state, (parts[0] if state is None else state).dtype)


def causal_conv_update(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    silu: bool = False,
    offsets: Tensor | None = None,
    slots: Tensor | None = None,
) -> list[Tensor]:
    """`causal_conv` for serving: it updates `state` in place, and has no gradient.

    With `slots`, which is [sequences], `state` is a pool, and a slot outside it marks padding. No two sequences may
    have one slot. Decoding is fastest if `state` is the transpose of a contiguous [slots, history, channels].
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias = list(map(autocast, parts)), autocast(weight), autocast(bias)
    dtype = _conv_type(parts, weight, bias, state)
    pool = cast(state, dtype) if dtype == torch.float64 else state
    tokens = [cast(part, dtype) for part in parts]
    outputs = _like(tokens)
    _causal_conv_update(tokens, cast(weight, dtype), cast(bias, dtype), pool, offsets, slots, silu, outputs)
    if pool is not state:
        state.detach().copy_(pool.detach())
    return _in_types_of(parts, outputs)


def _conv_type(parts: Sequence[Tensor], weight: Tensor, bias: Tensor | None, state: Tensor | None) -> torch.dtype:
    """The type in which nothing is rounded. The kernels take a float32 state beside any narrower one."""
    return widest(*parts, weight, bias, None if state is None or state.dtype == torch.float32 else state)


def _in_types_of(parts: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    return [cast(output, part.dtype) for part, output in zip(parts, outputs, strict=True)]


def _listed(parts: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(parts, Tensor):
        raise TypeError("parts must be a list of tensors; write [x] for a single one")
    if not (listed := list(parts)):
        raise ValueError("parts must hold one to three tensors")
    return listed


def _like(parts: Sequence[Tensor]) -> list[Tensor]:
    return [part.new_empty(part.shape) for part in parts]


def _window_fake(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    sequences, channels, history = state.shape
    return state.new_empty(sequences, channels, history + parts[0].shape[1]), state.new_empty(state.shape)


def _window_backward_fake(d_conv_x: Tensor, d_state_out: Tensor, dims: Sequence[int]) -> list[Tensor]:
    tokens = d_conv_x.shape[2] - d_state_out.shape[2]
    return [d_conv_x.new_empty(d_conv_x.shape[0], tokens, dim) for dim in dims] + _like([d_state_out])


def _new_state(parts: Sequence[Tensor], weight: Tensor, state: Tensor | None, offsets: Tensor | None) -> Tensor:
    sequences = parts[0].shape[0] if offsets is None else offsets.shape[0] - 1
    return (parts[0] if state is None else state).new_empty(sequences, weight.shape[0], weight.shape[1] - 1)


def _conv_fake(
    parts: Sequence[Tensor], weight: Tensor, bias: object, state: Tensor | None, offsets: Tensor | None, silu: bool
) -> list[Tensor]:
    return [*_like(parts), _new_state(parts, weight, state, offsets)]


def _conv_backward_fake(
    d_outputs: object,
    d_state_out: object,
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: object,
    state: Tensor | None,
    offsets: Tensor | None,
    silu: bool,
    wanted: Sequence[bool],
) -> list[Tensor]:
    d_parts = _like(parts) if wanted[0] else []
    d_state = [_new_state(parts, weight, state, offsets)] if wanted[3] else []
    return d_parts + empty_gradients(weight, (weight.shape, weight.shape[:1]), wanted[1:3]) + d_state


register_fake("kernels_torch::recurrent_state", _window_fake)
register_fake("kernels_torch::recurrent_state_backward", _window_backward_fake)
register_fake("kernels_torch::causal_conv", _conv_fake)
register_fake("kernels_torch::causal_conv_backward", _conv_backward_fake)
register_in_place("causal_conv_update")
