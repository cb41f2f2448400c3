"""A Gated DeltaNet layer between its projections, for inference, in one launch."""

import torch
from torch import Tensor

from .._ops.casts import cast, copy_back, widest
from .._ops.library import ops
from .delta_layer import Gate, is_sigmoid, own_or_wide

_step = ops.gated_delta_step.default


def gated_delta_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor | None,
    state: Tensor,
    *,
    conv_weight: Tensor | None = None,
    conv_bias: Tensor | None = None,
    conv_state: Tensor | None = None,
    z: Tensor | None = None,
    norm_weight: Tensor | None = None,
    eps: float = 1e-6,
    gate: Gate = "silu",
    offsets: Tensor | None = None,
    slots: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    draft_records: Tensor | None = None,
    draft_tokens: Tensor | None = None,
    accepted_tokens: Tensor | None = None,
) -> Tensor:
    """A Gated DeltaNet layer between its projections: the convolution and SiLU, the delta rule and the gated norm.

    It updates both states in place, and has no gradient.

    Args:
        q, k: [sequences, tokens, key heads, K].
        v: [sequences, tokens, value heads, V].
        a: [sequences, tokens, value heads], for the decay. For a decay per channel, it has a last dimension of K.
        b: [sequences, tokens, value heads]: beta, before its sigmoid.
        a_log: [value heads].
        dt_bias: [value heads], or for a decay per channel [value heads * K].
        state: [sequences, value heads, V, K]. Pass `.mT` of one that has K first.
        conv_weight: [channels of q, k and v, width]. Without it there is no convolution.
        conv_bias: [channels].
        conv_state: [sequences, channels, at least width - 1], with its newest entry last.
        z: The norm's gate, in the shape of `v`. Without it there is no norm.
        norm_weight: [V].
        eps: Of the norm.
        gate: "silu" or "sigmoid", of `z`.
        offsets, slots, has_initial_state, draft_tokens, accepted_tokens: As in `causal_conv_update`.
        draft_records: [sequences, value heads, most drafts, K + V + 1] in float, where the step keeps what drafts would
            do to `state`. For a decay per channel, the last size is 2 * K + V. With it, `conv_state` has the length
            width - 1 + most drafts, and its history first.

    Returns:
        A tensor with the shape and the type of `v`.

    Raises:
        ValueError: A shape or a device does not fit, or only one of `conv_weight` and `conv_state` is given.
    """
    dtype = widest(q, k, v, a, b, z, conv_state, state if state.dtype == torch.float64 else None)
    pool = own_or_wide(state, dtype)
    records = cast(draft_records, torch.promote_types(dtype, torch.float32))
    conv_pool = cast(conv_state, dtype)
    out = v.new_empty(v.shape, dtype=dtype)
    tokens, convolution = [cast(each, dtype) for each in (q, k, v, a, b)], (conv_weight, conv_bias, conv_pool)
    norm, batch = (cast(z, dtype), norm_weight, eps, is_sigmoid(gate)), (offsets, slots, has_initial_state)
    _step(*tokens, a_log, dt_bias, pool, *convolution, *norm, *batch, records, draft_tokens, accepted_tokens, out)
    copy_back(state, pool)
    copy_back(draft_records, records)
    copy_back(conv_state, conv_pool)
    return cast(out, v.dtype)
