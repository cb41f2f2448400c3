"""The state of a short causal convolution, alone or fused with the convolution.

`parts` is one to three tensors such as q, k and v, each [sequences, tokens, dim]. Column slices of one projection are
read in place. The channels are theirs in turn, and a state is [sequences, channels, history].
"""

from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor

from .._ops.casts import autocast, cast, copy_back, float_or, is_autocast, widest
from .._ops.library import ops, register_in_place, register_shapes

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
    has_initial_state: Tensor | None = None,
) -> tuple[list[Tensor], Tensor]:
    """The depthwise convolution of each part, and the new state. `weight` is [channels, history + 1].

    Without a `state`, or where `has_initial_state` is false, a sequence starts from zeros. With `offsets`, which is
    [sequences + 1], the batch is ragged and each part is [1, all tokens, dim]. An offset counts as at least the one
    before it, and tokens of no sequence give zeros.
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias, state = list(map(autocast, parts)), autocast(weight), autocast(bias), autocast(state)
    *outputs, new_state = convolve(parts, weight, bias, state, offsets, silu, has_initial_state)
    return outputs, new_state


def convolve(
    parts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    offsets: Tensor | None,
    silu: bool,
    *options: object,
) -> list[Tensor]:
    """The operator `causal_conv` for any mix of types. `options` are its remaining arguments."""
    results = _causal_conv(*_in_conv_types(parts, weight, bias, state), offsets, silu, *options)
    return _in_types_of([*parts, parts[0] if state is None else state], results)


def convolution_gradients(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    silu: bool,
    document_ids: Tensor | None,
    tokens_last: bool,
    d_output: Tensor,
    d_new_state: Tensor | None,
    of_state: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The operator `causal_conv_backward` for one part and any mix of types."""
    (tokens,), *parameters, start = _in_conv_types([x], weight, bias, state)
    d_results = ([cast(d_output, tokens.dtype)], cast(d_new_state, (tokens if start is None else start).dtype))
    wanted = [True, True, bias is not None, of_state]
    d_x, d_weight, *others = ops.causal_conv_backward(
        *d_results, [tokens], *parameters, start, None, silu, wanted, None, document_ids, tokens_last
    )
    d_bias = None if bias is None else cast(others[0], bias.dtype)
    d_state = cast(others[-1], (x if state is None else state).dtype) if of_state else None
    return cast(d_x, x.dtype), cast(d_weight, weight.dtype), d_bias, d_state


def _in_conv_types(
    parts: list[Tensor], weight: Tensor, bias: Tensor | None, state: Tensor | None
) -> tuple[list[Tensor], Tensor, Tensor | None, Tensor | None]:
    dtype = _conv_type(parts, weight, bias, state)
    start = state if state is None or state.dtype.itemsize > dtype.itemsize else cast(state, dtype)
    return [cast(part, dtype) for part in parts], float_or(weight, dtype), float_or(bias, dtype), start


def causal_conv_update(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    silu: bool = False,
    offsets: Tensor | None = None,
    slots: Tensor | None = None,
    write_slots: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    draft_tokens: Tensor | None = None,
    accepted_tokens: Tensor | None = None,
) -> list[Tensor]:
    """`causal_conv` for serving: it updates `state` in place, and has no gradient.

    With `slots`, `state` is a pool, and a slot outside it marks padding. `write_slots` sends the new states elsewhere.
    If a sequence uses a slot that another one writes, its outputs and its new state are NaN. A state that is longer
    than the history has that first, and then room for `draft_tokens`, of which the next call keeps `accepted_tokens`.
    All these are [sequences].
    Decoding is fastest if `state` is the transpose of a contiguous [slots, length, channels].
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias = list(map(autocast, parts)), autocast(weight), autocast(bias)
    options = (write_slots, has_initial_state, draft_tokens, accepted_tokens, None, False)
    return update(parts, weight, bias, state, offsets, slots, silu, *options, tokens_last=False)


def update(
    parts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor,
    offsets: Tensor | None,
    slots: Tensor | None,
    silu: bool,
    *options: object,
    tokens_last: bool,
) -> list[Tensor]:
    """The operator `causal_conv_update` for any mix of types. `options` are its arguments after the outputs."""
    dtype = _conv_type(parts, weight, bias, state)
    pool = cast(state, dtype) if dtype == torch.float64 else state
    tokens = [cast(part, dtype) for part in parts]
    outputs = _like(tokens, tokens_last)
    weight, bias = float_or(weight, dtype), float_or(bias, dtype)
    _causal_conv_update(tokens, weight, bias, pool, offsets, slots, silu, outputs, *options, tokens_last)
    copy_back(state, pool)
    return _in_types_of(parts, outputs)


def _conv_type(parts: Sequence[Tensor], *others: Tensor | None) -> torch.dtype:
    """The type in which nothing is rounded. The kernels take float32 parameters and states beside narrower tokens."""
    return widest(*parts, *[other for other in others if other is not None and other.dtype != torch.float32])


def _in_types_of(parts: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    return [cast(output, part.dtype) for part, output in zip(parts, outputs, strict=False)]


def _listed(parts: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(parts, Tensor):
        raise TypeError("parts must be a list of tensors; write [x] for a single one")
    if not (listed := list(parts)):
        raise ValueError("parts must hold one to three tensors")
    return listed


def _like(parts: Sequence[Tensor], tokens_last: bool = False) -> list[Tensor]:
    return [part.new_empty(part.mT.shape).mT if tokens_last else part.new_empty(part.shape) for part in parts]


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
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: object,
    state: Tensor | None,
    offsets: Tensor | None,
    silu: bool,
    has_initial_state: object = None,
    document_ids: object = None,
    tokens_last: bool = False,
    final_state: bool = True,
) -> list[Tensor]:
    return _like(parts, tokens_last) + ([_new_state(parts, weight, state, offsets)] if final_state else [])


def _conv_backward_fake(
    d_outputs: object,
    d_state_out: object,
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    offsets: Tensor | None,
    silu: bool,
    wanted: Sequence[bool],
    has_initial_state: object = None,
    document_ids: object = None,
    tokens_last: bool = False,
) -> list[Tensor]:
    d_bias = (weight if bias is None else bias).new_empty(weight.shape[:1])
    others = [*_like([weight]), d_bias, _new_state(parts, weight, state, offsets)]
    return (_like(parts, tokens_last) if wanted[0] else []) + list(compress(others, wanted[1:]))


register_shapes("recurrent_state", _window_fake)
register_shapes("recurrent_state_backward", _window_backward_fake)
register_shapes("causal_conv", _conv_fake)
register_shapes("causal_conv_backward", _conv_backward_fake)
register_in_place("causal_conv_update")
