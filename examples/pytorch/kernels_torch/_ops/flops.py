"""What FlopCounterMode counts for our operators: twice their multiply-adds.

As for PyTorch's own, norms, pooling, activations and optimisers count nothing.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils.flop_counter import register_flop_formula

from .library import by_names, ops


def _convolution(feats: Tensor, weight: Tensor, source: Tensor | None, recipe: Sequence[int], **_: object) -> Any:
    """Only the neighbours that exist count; without values to look at, all do."""
    per_pair, axes = weight.shape[0] * weight.shape[-1], len(recipe) // 2
    if source is None:
        return feats.shape[0] * per_pair
    if source.is_meta or is_fake(source):
        return source.shape[0] * prod(weight.shape)
    neighbors = source
    if recipe:
        neighbors, _handle = ops.submanifold_map(
            ops.hold_level(source), recipe[:axes], recipe[axes:-1], recipe[-1], False
        )
    return int(((neighbors >= 0) & (neighbors < len(feats))).sum()) * per_pair


def _convolution_in_parts(coords: Tensor, kernel: list[int], dilation: list[int], **rest: Any) -> Any:
    return _convolution(source=coords, recipe=[*kernel, *dilation, 0], **rest)


def _causal_convolution(parts: Sequence[Tensor], weight: Tensor, **_: object) -> Any:
    return prod(parts[0].shape[:2]) * prod(weight.shape)


def _delta_step(q: Tensor, v: Tensor, conv_weight: Tensor | None, **_: object) -> Any:
    """The state is multiplied by k, updated by an outer product, and multiplied by q."""
    convolution = 0 if conv_weight is None else prod(v.shape[:2]) * prod(conv_weight.shape)
    return 3 * prod(v.shape) * q.shape[-1] + convolution


def _delta_rule(tokens: Sequence[Tensor], **rest: object) -> Any:
    """What the recurrence needs, whichever way it is done."""
    return _delta_step(tokens[0], tokens[2], None) * (2 if "d_out" in rest else 1)


def _register(multiply_adds: Callable[..., Any], *operators: str) -> None:
    def flops(wanted: Sequence[bool] = (True,), **arguments: Any) -> Any:
        """A backward pass does the forward one's work for each of the first two gradients."""
        return 2 * multiply_adds(**arguments) * sum(wanted[:2])

    for operator in operators:
        register_flop_formula(getattr(ops, operator), get_raw=True)(by_names(operator, flops))


_register(_convolution, "sparse_conv", "sparse_conv_backward")
_register(_convolution_in_parts, "sparse_conv_in_parts")
_register(_causal_convolution, "causal_conv", "causal_conv_update", "causal_conv_backward")
_register(_delta_step, "gated_delta_step")
_register(_delta_rule, "gated_delta", "gated_delta_prefill", "gated_delta_backward")
