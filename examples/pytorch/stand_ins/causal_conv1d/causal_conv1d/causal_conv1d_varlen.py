"""The states that a packed batch leaves."""

import torch
from torch import Tensor


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """Each sequence's last tokens, as [batch, dim, state_len], after zeros if it has too few. `x` is [tokens, dim]."""
    tokens = cu_seqlens[1:, None] + torch.arange(-state_len, 0, device=x.device)
    if len(x) == 0:
        return x.new_zeros(*tokens.shape, x.shape[1]).mT
    return x.detach()[tokens.clamp_min(0)].masked_fill_((tokens < cu_seqlens[:-1, None])[..., None], 0).mT
