"""The state of a short causal convolution, alone or fused with the convolution.

`parts` is one to three tensors such as q, k and v, each [sequences, tokens, dim]. They may be column slices of one
projection. The channels are theirs in turn, and a state is [sequences, channels, history].
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.library import register_autograd, register_fake

from ._library import autocast, empty_gradients, in_their_places, ops, register_in_place


def recurrent_state(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's state followed by its tokens, as [sequences, channels, history + tokens], and the new state."""
    conv_x, new_state = ops.recurrent_state(_listed(parts), state)
    return conv_x, new_state


def causal_conv(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    silu: bool = False,
    offsets: Tensor | None = None,
) -> tuple[list[Tensor], Tensor]:
    """The depthwise convolution of each part, and the new state. `weight` is [channels, history + 1].

    Without a `state` it starts from zeros. With `offsets`, which is int32 [sequences + 1] and must rise from 0 to the
    number of tokens, the batch is ragged and each part is [1, all tokens, dim].
    """
    tokens = [autocast(part) for part in _listed(parts)]
    *outputs, new_state = ops.causal_conv(tokens, autocast(weight), autocast(bias), autocast(state), offsets, silu)
    return outputs, new_state


def causal_conv_update(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    silu: bool = False,
    offsets: Tensor | None = None,
    slots: Tensor | None = None,
) -> list[Tensor]:
    """`causal_conv` for serving: it updates `state` in place, and has no gradient.

    With `slots`, which is int32 [sequences], `state` is a pool, and a slot outside it marks padding. Decoding is
    fastest if `state` is the transpose of a contiguous [slots, history, channels].
    """
    outputs = _like(_listed(parts))
    ops.causal_conv_update(parts, weight, bias, state, offsets, slots, silu, outputs)
    return outputs


def _listed(parts: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(parts, Tensor):
        raise TypeError("parts must be a list of tensors; write [x] for a single one")
    return list(parts)


def _like(parts: Sequence[Tensor]) -> list[Tensor]:
    return [part.new_empty(part.shape) for part in parts]


def _window_fake(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    sequences, channels, history = state.shape
    return state.new_empty(sequences, channels, history + parts[0].shape[1]), state.new_empty(state.shape)


def _window_backward_fake(d_conv_x: Tensor, d_state_out: Tensor, dims: Sequence[int]) -> list[Tensor]:
    tokens = d_conv_x.shape[2] - d_state_out.shape[2]
    return [d_conv_x.new_empty(d_conv_x.shape[0], tokens, dim) for dim in dims] + _like([d_state_out])


def _save_window(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.dims = [part.shape[2] for part in inputs[0]]


def _window_backward(ctx: Any, d_conv_x: Tensor, d_state_out: Tensor) -> tuple[list[Tensor], Tensor]:
    *d_parts, d_state = ops.recurrent_state_backward(d_conv_x.contiguous(), d_state_out.contiguous(), ctx.dims)
    return d_parts, d_state


def _conv_fake(
    parts: Sequence[Tensor], weight: Tensor, bias: object, state: object, offsets: Tensor | None, silu: bool
) -> list[Tensor]:
    sequences = parts[0].shape[0] if offsets is None else offsets.shape[0] - 1
    return [*_like(parts), parts[0].new_empty(sequences, weight.shape[0], weight.shape[1] - 1)]


def _conv_backward_fake(
    d_outputs: object, d_state_out: Tensor, parts: Sequence[Tensor], weight: Tensor, *rest: Any
) -> list[Tensor]:
    of_parts, *wanted = rest[-1]
    shapes = (weight.shape, weight.shape[:1], d_state_out.shape)
    return (_like(parts) if of_parts else []) + empty_gradients(weight, shapes, wanted)


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    parts, weight, bias, state, offsets, ctx.silu = inputs
    ctx.save_for_backward(*parts, weight, bias, state, offsets)


def _conv_backward(ctx: Any, d_results: Sequence[Tensor]) -> tuple[Any, ...]:
    *parts, weight, bias, state, offsets = ctx.saved_tensors
    *d_outputs, d_state_out = (gradient.contiguous() for gradient in d_results)
    of_parts, wanted = any(ctx.needs_input_grad[0]), ctx.needs_input_grad[1:4]
    gradients = ops.causal_conv_backward(
        d_outputs, d_state_out, parts, weight, bias, state, offsets, ctx.silu, [of_parts, *wanted]
    )
    *d_parts, d_weight, d_bias, d_state = in_their_places(gradients, [of_parts] * len(parts) + list(wanted))
    return d_parts, d_weight, d_bias, d_state, None, None


register_fake("kernels_torch::recurrent_state", _window_fake)
register_fake("kernels_torch::recurrent_state_backward", _window_backward_fake)
register_autograd("kernels_torch::recurrent_state", _window_backward, setup_context=_save_window)
register_fake("kernels_torch::causal_conv", _conv_fake)
register_fake("kernels_torch::causal_conv_backward", _conv_backward_fake)
register_autograd("kernels_torch::causal_conv", _conv_backward, setup_context=_save_conv)
register_in_place("causal_conv_update")
