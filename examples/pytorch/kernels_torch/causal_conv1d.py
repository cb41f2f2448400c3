"""The functions of the package causal-conv1d. `x` is [batch, dim, seqlen], and a result is stored as `x` is."""

from torch import Tensor

from .recurrent.conv import convolution_gradients, convolve, update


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
    """Convolves each channel with its row of `weight`. The states are [batch, dim, width - 1].

    `seq_idx` is [batch, seqlen]: tokens with different values do not see each other, and a negative one gives 0.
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
    layer = (x.mT, weight, bias, initial_states, silu, seq_idx, _has_tokens_last(x))
    d_x, d_weight, d_bias, d_states = convolution_gradients(*layer, d_out.mT, d_final_states, of_initial_states)
    return d_x.mT, d_weight, d_bias, d_states


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Continues from `conv_state`, and updates that in place. `x` may also be [batch, dim].

    The state is [batch, dim, at least width - 1], with its newest entry last. With `cache_seqlens` it is circular, and
    the next token goes to that index. `conv_state_indices` picks each sequence's state; a negative one gives 0.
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
