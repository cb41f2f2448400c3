"""A Gated DeltaNet layer between its projections, for inference, in one launch."""

from typing import Literal

import torch
from torch import Tensor

from .._ops.casts import cast, copy_back, float_or, widest
from .._ops.library import ops, register_in_place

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
    gate: Literal["silu", "sigmoid"] = "silu",
    offsets: Tensor | None = None,
    slots: Tensor | None = None,
    has_initial_state: Tensor | None = None,
) -> Tensor:
    """The convolution and SiLU, the delta rule and the gated norm. It updates both states, and has no gradient.

    `q` and `k` are [sequences, tokens, key heads, K]; `v`, `z` and the result are [sequences, tokens, value heads, V].
    `a` and `b` are [sequences, tokens, value heads]. For a decay per channel, `a` has a last dimension of K, and
    `dt_bias` is [value heads * K]. `state` is [sequences, value heads, V, K]: pass `.mT` of one that has K first.
    `conv_state` is [sequences, channels, length], with its newest entry last. Without `conv_weight` there is no
    convolution, and without `z` no norm. The last three arguments are those of `causal_conv_update`.
    """
    if gate not in ("silu", "sigmoid"):
        raise ValueError(f"gate must be 'silu' or 'sigmoid', but is {gate!r}")
    dtype = widest(q, k, v, a, b, z, conv_state, state if state.dtype == torch.float64 else None)
    pool = state if state.dtype == dtype else cast(state, torch.promote_types(dtype, torch.float32))
    conv_pool = cast(conv_state, dtype)
    out = v.new_empty(v.shape, dtype=dtype)
    _step(
        *[cast(tokens, dtype) for tokens in (q, k, v, a, b)],
        float_or(a_log, dtype),
        float_or(dt_bias, dtype),
        pool,
        float_or(conv_weight, dtype),
        float_or(conv_bias, dtype),
        conv_pool,
        cast(z, dtype),
        float_or(norm_weight, dtype),
        eps,
        gate == "sigmoid",
        offsets,
        slots,
        has_initial_state,
        out,
    )
    copy_back(state, pool)
    copy_back(conv_state, conv_pool)
    return cast(out, v.dtype)


register_in_place("gated_delta_step")
