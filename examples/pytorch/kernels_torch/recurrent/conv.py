"""The state of a short causal convolution, alone or fused with the convolution.

`parts` is one to three tensors such as q, k and v, each [sequences, tokens, dim]. Column slices of one projection are
read in place. The channels are theirs in turn, and a state is [sequences, channels, history].
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._ops.casts import autocast, cast, copy_back, is_autocast, widest
from .._ops.library import ops
from .._ops.shapes import token_parts

_causal_conv = ops.causal_conv.default
_causal_conv_update = ops.causal_conv_update.default


def recurrent_state(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """Puts each channel's state in front of its new tokens, for a convolution of your own.

    Args:
        parts: One to three tensors such as q, k and v, each [sequences, tokens, dim]. The channels are theirs in turn.
            Column slices of one projection are read in place.
        state: [sequences, channels, history].

    Returns:
        [sequences, channels, history + tokens], and the new state.

    Raises:
        ValueError: A shape or a device does not fit.
        TypeError: `parts` is a tensor, and not a list.
    """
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
    """A short causal convolution of each channel, as in Mamba and Gated DeltaNet.

    Args:
        parts: One to three tensors such as q, k and v, each [sequences, tokens, dim]. The channels are theirs in turn.
            Column slices of one projection are read in place.
        weight: [channels, history + 1].
        bias: [channels].
        state: [sequences, channels, history]. Without it, each sequence starts from zeros.
        silu: Applies SiLU to the outputs.
        offsets: [sequences + 1]: where each sequence of a ragged batch starts. Each part is then [1, all tokens, dim].
            An offset counts as at least the one before it. Tokens of no sequence get outputs and gradients of 0.
        has_initial_state: [sequences]. Where it is false, a sequence starts from zeros.

    Returns:
        A list with the shapes of `parts`, and the new state.

    Raises:
        ValueError: A shape or a device does not fit.
        TypeError: `parts` is a tensor, and not a list.
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias, state = list(map(autocast, parts)), autocast(weight), autocast(bias), autocast(state)
    *outputs, new_state = convolve(parts, weight, bias, state, offsets, silu, has_initial_state)
    return outputs, new_state


def convolve(
    parts: list[Tensor], weight: Tensor, bias: Tensor | None, state: Tensor | None, *rest: object
) -> list[Tensor]:
    """The operator `causal_conv` for any mix of types."""
    tokens, start = in_conv_types(parts, weight, bias, state)
    return _in_types_of(
        [*parts, parts[0] if state is None else state], _causal_conv(tokens, weight, bias, start, *rest)
    )


def in_conv_types(
    parts: list[Tensor], weight: Tensor, bias: Tensor | None, state: Tensor | None
) -> tuple[list[Tensor], Tensor | None]:
    dtype = _conv_type(parts, weight, bias, state)
    start = state if state is None or state.dtype.itemsize > dtype.itemsize else cast(state, dtype)
    return [cast(part, dtype) for part in parts], start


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

    Args:
        parts, weight, bias, silu, offsets, has_initial_state: As in `causal_conv`.
        state: [sequences or slots, channels, at least history]. The history comes first, and then room for drafts.
            Decoding is fastest if it is the transpose of a contiguous [slots, length, channels].
        slots: [sequences]: each one's place in `state`. A slot outside it marks padding. A sequence that uses a slot
            which another one writes gets NaN, in its outputs and its new state.
        write_slots: [sequences]: where the new states go instead.
        draft_tokens: [sequences]: how many of the last tokens are drafts.
        accepted_tokens: [sequences]: how many of the previous call's drafts to keep.

    Returns:
        A list with the shapes of `parts`.

    Raises:
        ValueError: A shape or a device does not fit.
        TypeError: `parts` is a tensor, and not a list.
    """
    parts = _listed(parts)
    if is_autocast(parts[0]):
        parts, weight, bias = list(map(autocast, parts)), autocast(weight), autocast(bias)
    options = (write_slots, has_initial_state, draft_tokens, accepted_tokens, None, False)
    return update(parts, weight, bias, state, offsets, slots, silu, *options, tokens_last=False)


def update(
    parts: list[Tensor], weight: Tensor, bias: Tensor | None, state: Tensor, *rest: Any, tokens_last: bool
) -> list[Tensor]:
    """The operator `causal_conv_update` for any mix of types. `rest` is its other arguments, but for the outputs."""
    dtype = _conv_type(parts, weight, bias, state)
    pool = cast(state, dtype) if dtype == torch.float64 else state
    tokens = [cast(part, dtype) for part in parts]
    outputs = token_parts(tokens, tokens_last)
    _causal_conv_update(tokens, weight, bias, pool, *rest[:3], outputs, *rest[3:], tokens_last)
    copy_back(state, pool)
    return _in_types_of(parts, outputs)


def _conv_type(parts: Sequence[Tensor], *others: Tensor | None) -> torch.dtype:
    """The type in which nothing is rounded. The kernels take float32 parameters and states beside narrower tokens."""
    return widest(*parts, *[other for other in others if other is not None and other.dtype != torch.float32])


def _in_types_of(parts: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    return [cast(output, parts[index].dtype) for index, output in enumerate(outputs[: len(parts)])]


def _listed(parts: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(parts, Tensor):
        raise TypeError("parts must be a list of tensors; write [x] for a single one")
    if not (listed := list(parts)):
        raise ValueError("parts must hold one to three tensors")
    return listed
