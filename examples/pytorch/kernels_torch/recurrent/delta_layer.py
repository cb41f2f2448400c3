"""The gated delta rule over whole sequences, for prefill and training."""

from typing import Any, Literal

import torch
from torch import Tensor

from .._ops.casts import autocast, cast, copy_back, is_autocast, widest
from .._ops.library import ops

Beta = Literal["sigmoid", "twice_sigmoid", "given"]
Gate = Literal["silu", "sigmoid"]

_BETAS = ("sigmoid", "twice_sigmoid", "given")
_rule, _prefill = ops.gated_delta.default, ops.gated_delta_prefill.default


def is_sigmoid(gate: Gate) -> bool:
    if gate not in ("silu", "sigmoid"):
        raise ValueError(f"gate must be 'silu' or 'sigmoid', but is {gate!r}")
    return gate == "sigmoid"


def own_or_wide(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """In the tokens' type if it has that, and else in the type of their sums."""
    return tensor if tensor.dtype == dtype else cast(tensor, torch.promote_types(dtype, torch.float32))


def layer_arguments(
    tokens: list[Tensor],
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    state: Tensor | None,
    *,
    z: Tensor | None = None,
    norm_weight: Tensor | None = None,
    eps: float = 1e-6,
    gate: Gate = "silu",
    beta: Beta = "sigmoid",
    normalise: bool = True,
    scale: float | None = None,
    offsets: Tensor | None = None,
    has_initial_state: Tensor | None = None,
) -> list[Any]:
    """Those of the operators, up to the state. `tokens` are q, k, v, a and b."""
    if beta not in _BETAS:
        raise ValueError(f"beta must be one of {_BETAS}, but is {beta!r}")
    q, k, v, a, b = tokens
    dtype = widest(q, k, v, z, state if state is not None and state.dtype == torch.float64 else None)
    tokens = [cast(q, dtype), cast(k, dtype), cast(v, dtype), own_or_wide(a, dtype), own_or_wide(b, dtype)]
    modes = [_BETAS.index(beta), int(normalise), int(is_sigmoid(gate))]
    rest = (cast(z, dtype), norm_weight, offsets, has_initial_state, scale, eps, modes)
    return [tokens, a_log, dt_bias, *rest, None if state is None else own_or_wide(state, dtype)]


def gated_delta(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor | None,
    dt_bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    z: Tensor | None = None,
    norm_weight: Tensor | None = None,
    eps: float = 1e-6,
    gate: Gate = "silu",
    beta: Beta = "sigmoid",
    normalise: bool = True,
    scale: float | None = None,
    offsets: Tensor | None = None,
    has_initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The delta rule and the gated norm of `gated_delta_step` over whole sequences, with every gradient.

    It has no convolution: call `causal_conv` first. Tokens of 16 bits, or under autocast, run on the tensor cores.

    Args:
        q, k: [sequences, tokens, key heads, K].
        v: [sequences, tokens, value heads, V]. K and V are at most 256.
        a, b: [sequences, tokens, value heads], for the decay and for beta.
        a_log: [value heads]. With None, `a` is the log of the decay, and there is no `dt_bias`.
        dt_bias: [value heads].
        state: [sequences, value heads, V, K]; by default zeros. It is not changed.
        z, norm_weight, eps, gate: As in `gated_delta_step`.
        beta: What beta is of `b`: its "sigmoid", "twice_sigmoid", or "given" for `b` itself.
        normalise: Whether q and k are divided by their lengths.
        scale: Of q; by default 1 / sqrt(K).
        offsets, has_initial_state: As in `causal_conv`.

    Returns:
        A tensor with the shape and the type of `v`, and the final state. That has the type of `state`, or else is
        float or double.

    Raises:
        ValueError: A shape or a device does not fit.
    """
    if is_autocast(q):
        q, k, v, z = autocast(q), autocast(k), autocast(v), autocast(z)
    arguments = layer_arguments(
        [q, k, v, a, b],
        a_log,
        dt_bias,
        state,
        z=z,
        norm_weight=norm_weight,
        eps=eps,
        gate=gate,
        beta=beta,
        normalise=normalise,
        scale=scale,
        offsets=offsets,
        has_initial_state=has_initial_state,
    )
    out, last = _rule(*arguments, False, True)
    return cast(out, v.dtype), last if state is None else cast(last, state.dtype)


def gated_delta_prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    state: Tensor,
    *,
    slots: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """`gated_delta` for serving: it updates a pool of states in place, and has no gradient.

    Args:
        q, k, v, a, b, a_log, dt_bias: As in `gated_delta`.
        state, slots: As in `gated_delta_step`, which can go on from that state.
        options: The keywords of `gated_delta`.

    Returns:
        A tensor with the shape and the type of `v`.

    Raises:
        ValueError: A shape or a device does not fit.
    """
    *arguments, pool = layer_arguments([q, k, v, a, b], a_log, dt_bias, state, **options)
    out = v.new_empty(v.shape, dtype=arguments[0][0].dtype)
    _prefill(*arguments, pool, slots, out)
    copy_back(state, pool)
    return cast(out, v.dtype)
