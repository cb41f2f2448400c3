"""The passes that mamba-ssm's fused kernels call from their own autograd functions."""

import torch
from torch import Tensor

from kernels_torch.causal_conv1d import causal_conv1d_fn, causal_conv1d_gradients, causal_conv1d_update


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    options = (final_states_out is not None, final_states_out, "silu" if silu_activation else None)
    results = causal_conv1d_fn(x, weight, bias, seq_idx, initial_states, *options)
    return results[0] if isinstance(results, tuple) else results


@torch.no_grad()
def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradients of x, the weight, the bias and the initial states. A given `dx` is written."""
    d_x, *others = causal_conv1d_gradients(
        x, weight, bias, seq_idx, initial_states, silu_activation, dout, dfinal_states, return_dinitial_states
    )
    return (d_x if dx is None else dx.copy_(d_x), *others)  # type: ignore[return-value]


def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    activation = "silu" if silu_activation else None
    return causal_conv1d_update(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
