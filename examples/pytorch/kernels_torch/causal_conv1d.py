"""The functions of the package causal-conv1d. `x` is [batch, dim, seqlen], and a result is stored as `x` is."""

from torch import Tensor

from ._ops.casts import cast
from ._ops.library import ops
from .recurrent.conv import convolve, in_conv_types, update

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Convolves each channel with its row of `weight`.

    Args:
        x: [batch, dim, seqlen], with either of the last two adjacent in memory.
        weight: [dim, width], of any width.
        bias: [dim].
        seq_idx: [batch, seqlen]. Tokens with different values do not see each other, and a negative one gives 0.
        initial_states: [batch, dim, width - 1].
        return_final_states: Also returns the new states.
        final_states_out: Where to write those.
        activation: None, "silu" or "swish".

    Returns:
        A tensor that is stored as `x` is, and if asked for, the new states.

    Raises:
        ValueError: A shape does not fit, or `seq_idx` is given together with states.
        NotImplementedError: The activation is unknown.
    """
    if x.dim() != 3:
        raise ValueError(f"x must be [batch, dim, seqlen], but has shape {list(x.shape)}")
    if seq_idx is not None and (initial_states is not None or return_final_states):
        raise ValueError("seq_idx cannot be combined with initial_states or return_final_states")
    if return_final_states and final_states_out is not None:
        shape = (*x.shape[:2], weight.shape[-1] - 1)
        if final_states_out.shape != shape:
            raise ValueError(f"final_states_out must have shape {list(shape)}, but has {list(final_states_out.shape)}")
    options = (None, seq_idx, _has_tokens_last(x), bool(return_final_states))
    results = convolve([x.mT], weight, bias, initial_states, None, _is_silu(activation), *options)
    if not return_final_states:
        return results[0].mT
    return results[0].mT, results[1] if final_states_out is None else final_states_out.copy_(results[1])


def causal_conv1d_gradients(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    d_out: Tensor,
    d_final_states: Tensor | None,
    of_initial_states: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Those of `causal_conv1d_fn`'s x, weight, bias and initial states, for a caller that is outside autograd."""
    (tokens,), start = in_conv_types([x.mT], weight, bias, initial_states)
    d_results = ([cast(d_out.mT, tokens.dtype)], cast(d_final_states, (tokens if start is None else start).dtype))
    layer, wanted = ([tokens], weight, bias, start, None, silu), [True, True, bias is not None, of_initial_states]
    d_x, d_weight, *others = ops.causal_conv_backward(*d_results, *layer, wanted, None, seq_idx, _has_tokens_last(x))
    d_states = cast(others[-1], (x if initial_states is None else initial_states).dtype) if of_initial_states else None
    return cast(d_x, x.dtype).mT, d_weight, None if bias is None else others[0], d_states


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Continues from `conv_state`, and updates that in place. It has no gradient.

    Args:
        x: [batch, dim] or [batch, dim, seqlen].
        conv_state: [batch or slots, dim, at least width - 1], with its newest entry last.
        weight, bias, activation: As in `causal_conv1d_fn`.
        cache_seqlens: [batch]. With it the state is circular, and the next token goes to this index.
        conv_state_indices: [batch]: each sequence's slot. A negative one gives 0.

    Returns:
        A tensor with the shape of `x`.

    Raises:
        ValueError: A shape or a device does not fit.
    """
    if x.dim() not in (2, 3):
        raise ValueError(f"x must be [batch, dim] or [batch, dim, seqlen], but has shape {list(x.shape)}")
    tokens = x.unsqueeze(1) if x.dim() == 2 else x.mT
    options = (_is_silu(activation), None, None, None, None, cache_seqlens, True)
    tokens_last = x.dim() == 3 and _has_tokens_last(x)
    (out,) = update([tokens], weight, bias, conv_state, None, conv_state_indices, *options, tokens_last=tokens_last)
    return out.squeeze(1) if x.dim() == 2 else out.mT


def _has_tokens_last(x: Tensor) -> bool:
    return bool(x.stride(1) != 1 and x.stride(2) == 1)


def _is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation must be None, 'silu' or 'swish', but is {activation!r}")
    return activation is not None
