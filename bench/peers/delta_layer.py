"""The gated delta rule over whole sequences, with the normalising of q and k and the final state. No head decays."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .case import OURS, Case, Contenders, Work, forward_or_backward, normal

MODULES = {OURS: "kernels_torch.fla", "fla-core": "fla.ops.gated_delta_rule", "FlashQLA": "flash_qla"}


def _contenders(backward: bool, sequences: int, tokens: int, size: int) -> Contenders:
    """16 key and 32 value heads. FlashQLA takes only heads of 128."""
    q, k, v, d_out = (normal(sequences, tokens, heads, size, dtype=torch.bfloat16) for heads in (16, 16, 32, 32))
    beta = normal(sequences, tokens, 32, dtype=torch.bfloat16).sigmoid()
    inputs = [x.requires_grad_() for x in (q, k, v, torch.zeros(sequences, tokens, 32), beta)]

    def through(module: str) -> Work:
        os.environ["FLA_FLASH_QLA"] = "0"  # or flash-linear-attention would hand its work to FlashQLA
        rule: Callable[..., Any] = import_module(module).chunk_gated_delta_rule

        def layer() -> Sequence[Tensor]:
            out, _ = rule(*inputs, output_final_state=True, use_qk_l2norm_in_kernel=True)
            return [out]

        work = forward_or_backward(backward, layer, inputs, [d_out])
        # The decay's gradient is a float, but has the errors of the tokens' type.
        return lambda: [x for x in work() if x.dtype == torch.bfloat16]

    return {name: partial(through, module) for name, module in MODULES.items() if name != "FlashQLA" or size == 128}


def cases() -> Iterator[Case]:
    shapes = [(1, 512, 128), (1, 8192, 128), (4, 2048, 128), (16, 512, 128), (4, 2048, 64), (4, 2048, 256)]
    for direction in ("forward", "backward"):
        for sequences, tokens, size in shapes:
            name = f"gated_delta_{direction}/bf16/{sequences}x{tokens}" + ("" if size == 128 else f"/heads_of_{size}")
            yield Case(name, partial(_contenders, direction == "backward", sequences, tokens, size), capturable=False)
