"""What FlopCounterMode counts for our operators: twice their multiply-adds.

As for PyTorch's own, norms, pooling, activations and optimisers count nothing.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils.flop_counter import register_flop_formula

from .library import ops


def _counts(*names: str) -> Callable[[Callable[..., Any]], None]:
    """Registers a function that gives the multiply-adds from those of an operator's arguments that it names."""

    def register(multiply_adds: Callable[..., Any]) -> None:
        for name in names:
            operator = getattr(ops, name)
            keys = [argument.name for argument in operator.default._schema.arguments]

            def flops(*arguments: Any, keys: list[str] = keys, **named: Any) -> Any:
                return 2 * multiply_adds(**dict(zip(keys, arguments, strict=False)), **named)

            register_flop_formula(operator, get_raw=True)(flops)

    return register


def _sparse_products(
    feats: Tensor, weight: Tensor, neighbors: Tensor | None, window: Sequence[int], shares: bool = True
) -> Any:
    """Only the neighbours that exist count; without values to look at, all do. With a `window`, it is given coords."""
    per_pair = weight.shape[0] * weight.shape[-1]
    if neighbors is None:
        return feats.shape[0] * per_pair
    if neighbors.is_meta or is_fake(neighbors):
        return neighbors.shape[0] * prod(weight.shape)
    if window:
        neighbors = ops.submanifold_map(neighbors, window[: len(window) // 2], window[len(window) // 2 :], shares)
    return int(((neighbors >= 0) & (neighbors < len(feats))).sum()) * per_pair


@_counts("sparse_conv", "sparse_conv_fused", "sparse_conv_backward")
def _convolution(
    feats: Tensor,
    weight: Tensor,
    neighbors: Tensor | None,
    window: Sequence[int] = (),
    wanted: Sequence[bool] = (True,),
    **_: object,
) -> Any:
    return _sparse_products(feats, weight, neighbors, window) * sum(wanted[:2])


@_counts("sparse_conv_in_parts")
def _convolution_in_parts(
    feats: Tensor, weight: Tensor, coords: Tensor, kernel: list[int], dilation: list[int], **_: object
) -> Any:
    return _sparse_products(feats, weight, coords, [*kernel, *dilation], shares=False)


@_counts("causal_conv", "causal_conv_update", "causal_conv_backward")
def _causal_convolution(parts: Sequence[Tensor], weight: Tensor, wanted: Sequence[bool] = (True,), **_: object) -> Any:
    return prod(parts[0].shape[:2]) * prod(weight.shape) * sum(wanted[:2])


@_counts("gated_delta_step")
def _delta_step(q: Tensor, v: Tensor, conv_weight: Tensor | None, **_: object) -> Any:
    """The state is multiplied by k, updated by an outer product, and multiplied by q."""
    convolution = 0 if conv_weight is None else prod(v.shape[:2]) * prod(conv_weight.shape)
    return 3 * prod(v.shape) * q.shape[-1] + convolution
