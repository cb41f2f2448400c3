"""The state update over q, k and v, the causal convolution of one tensor with a bias and SiLU, and the delta step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import kernels_torch

from .case import OURS, TYPES, Case, Contenders, Work, forward_or_backward, normal

DIMS = (2048, 2048, 4096)
CHANNELS, HISTORY = sum(DIMS), 3


def _window(parts: list[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    conv_x = torch.cat([state, torch.cat(parts, 2).mT], 2).contiguous()
    return conv_x, conv_x[..., -HISTORY:].contiguous()


def _window_backward(d_conv_x: Tensor, d_state: Tensor) -> list[Tensor]:
    """Autograd's gradients are channel-major views, which leave the transpose to the next layer. These are not."""
    total = d_conv_x + functional.pad(d_state, (d_conv_x.shape[2] - HISTORY, 0))
    return [part.contiguous() for part in (*torch.split(total[..., HISTORY:].mT, list(DIMS), 2), total[..., :HISTORY])]


def _convolve(window: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`window` is token-major. Shifted products fuse into one kernel, which `conv1d` does not."""
    tokens = window.shape[1] - HISTORY
    return functional.silu(sum((window[:, j : j + tokens] * weight[:, j] for j in range(HISTORY + 1)), bias))


def _prefill(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _convolve(functional.pad(x, (0, 0, HISTORY, 0)), weight, bias)


def _decode(x: Tensor, weight: Tensor, bias: Tensor, state: Tensor) -> Tensor:
    window = torch.cat([state, x], 1)
    state.copy_(window[:, 1:])
    return _convolve(window, weight, bias)


def _update_contenders(backward: bool, dtype: torch.dtype, sequences: int, tokens: int) -> Contenders:
    parts = [normal(sequences, tokens, dim, dtype=dtype).requires_grad_() for dim in DIMS]
    state = normal(sequences, CHANNELS, HISTORY, dtype=dtype).requires_grad_()
    d_results = [normal(sequences, CHANNELS, length, dtype=dtype) for length in (HISTORY + tokens, HISTORY)]

    def through(layer: Callable[[list[Tensor], Tensor], Sequence[Tensor]]) -> Work:
        return forward_or_backward(backward, lambda: layer(parts, state), [*parts, state], d_results)

    contenders: Contenders = {
        OURS: lambda: through(kernels_torch.recurrent_state),
        "torch.compile": lambda: through(torch.compile(_window)),
    }
    if backward:
        contenders["torch.compile, token-major"] = lambda: partial(torch.compile(_window_backward), *d_results)
    return contenders


def _layer(sequences: int, tokens: int) -> list[Tensor]:
    shapes = [(sequences, tokens, CHANNELS), (CHANNELS, HISTORY + 1), (CHANNELS,)]
    return [normal(*shape, dtype=torch.bfloat16) for shape in shapes]


def _prefill_contenders(backward: bool, sequences: int, tokens: int) -> Contenders:
    inputs = [tensor.requires_grad_() for tensor in _layer(sequences, tokens)]
    d_out = torch.randn_like(inputs[0])

    def through(layer: Callable[..., Tensor]) -> Work:
        return forward_or_backward(backward, lambda: [layer(*inputs)], inputs, [d_out])

    def fla() -> Work:
        from fla.modules.causal_conv1d import causal_conv1d

        return through(lambda *tensors: causal_conv1d(*tensors, activation="silu")[0])

    return {
        OURS: lambda: through(lambda x, *rest: kernels_torch.causal_conv([x], *rest, silu=True)[0][0]),
        "torch.compile": lambda: through(torch.compile(_prefill)),
        "fla-core": fla,
    }


def _freshly_tuned_fla_update() -> Callable[..., Sequence[Tensor]]:
    """Its tuner ignores the number of sequences, and its choice for one can be over 10 times too slow for many."""
    from fla.modules.causal_conv1d import causal_conv1d_update, ops

    tuner = ops.causal_conv1d_update_kernel.fn
    tuner.cache.clear()
    tuner.cache_results = False
    update: Callable[..., Sequence[Tensor]] = causal_conv1d_update
    return update


def _decode_contenders(sequences: int) -> Contenders:
    """Each library updates a state of its own preferred layout, in place."""
    x, weight, bias = _layer(sequences, 1)
    initial = normal(sequences, HISTORY, CHANNELS, dtype=torch.bfloat16)

    def ours() -> Work:
        state = initial.clone().mT
        return lambda: [*kernels_torch.causal_conv_update([x], weight, bias, state, silu=True), state]

    def compiled() -> Work:
        state, decode = initial.clone(), torch.compile(_decode)
        return lambda: [decode(x, weight, bias, state), state.mT]

    def fla() -> Work:
        update = _freshly_tuned_fla_update()
        cache = functional.pad(initial.mT, (1, 0)).contiguous()
        return lambda: [update(x, cache, None, weight, bias, "silu")[0], cache[..., 1:]]

    return {OURS: ours, "torch.compile": compiled, "fla-core": fla}


def _delta_contenders(sequences: int) -> Contenders:
    """16 key and 32 value heads of 128. flash-linear-attention takes three calls, and returns a new float state."""
    x, weight, _ = _layer(sequences, 1)
    shapes = [(sequences, 1, 32, 128), (sequences, 1, 32), (sequences, 1, 32), (128,), (sequences, HISTORY, CHANNELS)]
    z, a, b, norm_weight, initial_conv = (normal(*shape, dtype=torch.bfloat16) for shape in shapes)
    a_log, dt_bias, initial = (normal(*s, dtype=torch.float32) for s in [(32,), (32,), (sequences, 32, 128, 128)])

    def heads(tokens: Tensor) -> list[Tensor]:
        return [torch.unflatten(part, 2, (-1, 128)) for part in torch.split(tokens, list(DIMS), 2)]

    def ours() -> Work:
        state, conv_state, (q, k, v) = initial.clone(), initial_conv.clone().mT, heads(x)
        step = partial(kernels_torch.gated_delta_step, q, k, v, a, b, a_log, dt_bias, state)
        return lambda: [step(conv_weight=weight, conv_state=conv_state, z=z, norm_weight=norm_weight)]

    def fla() -> Work:
        from fla.modules.norm.fused_norm_gate import rms_norm_gated
        from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule

        update = _freshly_tuned_fla_update()
        cache = functional.pad(initial_conv.mT, (1, 0)).contiguous()
        inside: dict[str, Any] = dict.fromkeys(
            ["use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"], True
        )
        rule = partial(fused_recurrent_gated_delta_rule, g=a, beta=b, A_log=a_log, dt_bias=dt_bias, **inside)

        def step() -> list[Tensor]:
            convolved = update(x, cache, None, weight, None, "silu")[0]
            out, _ = rule(*heads(convolved), initial_state=initial, output_final_state=True, state_v_first=True)
            return [rms_norm_gated(out, z, norm_weight, None)]

        return step

    return {OURS: ours, "fla-core": fla}


def cases() -> Iterator[Case]:
    for direction in ("forward", "backward"):
        for type_name, sequences, tokens in (("f32", 4, 2048), ("bf16", 4, 2048), ("bf16", 256, 1)):
            contenders = partial(_update_contenders, direction == "backward", TYPES[type_name], sequences, tokens)
            yield Case(f"recurrent_state_{direction}/{type_name}/{sequences}x{tokens}", contenders)
    for direction in ("forward", "backward"):
        for sequences, tokens in ((4, 2048), (1, 512)):
            contenders = partial(_prefill_contenders, direction == "backward", sequences, tokens)
            yield Case(f"causal_conv_{direction}/bf16/{sequences}x{tokens}", contenders)
    for sequences in (1, 64, 256):
        yield Case(f"causal_conv_update/bf16/{sequences}x1", partial(_decode_contenders, sequences))
    for sequences in (1, 16, 64, 256):
        yield Case(f"gated_delta_step/bf16/{sequences}x1", partial(_delta_contenders, sequences))
