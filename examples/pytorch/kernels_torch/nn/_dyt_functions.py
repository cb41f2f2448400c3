"""Dynamic Tanh, and Derf, which has erf in its place."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._ops.casts import cast, widest
from .._ops.library import ops

Function = Literal["tanh", "erf"]

_dyt = ops.dyt.default


def dyt(
    x: Tensor,
    alpha: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    dim: int = -1,
    *,
    function: Function = "tanh",
    shift: Tensor | None = None,
) -> Tensor:
    """Dynamic Tanh: `gamma * tanh(alpha * x + shift) + beta`.

    Args:
        x: Any shape. A DTensor is taken shard by shard, along any dimension.
        alpha: One element.
        gamma, beta: One element for each index along `dim`.
        dim: The dimension of the channels: -1 for channels last, 1 for channels first.
        function: "tanh", or for Derf "erf".
        shift: One element, added to `alpha * x`.

    Returns:
        A tensor with the shape, the type and the order in memory of `x`.

    Raises:
        ValueError: A shape or a device does not fit, or the function is unknown.
    """
    return _results(x, None, (alpha, gamma, beta, shift), dim, function)[0]


def dyt_residual(
    x: Tensor,
    residual: Tensor,
    alpha: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    dim: int = -1,
    *,
    function: Function = "tanh",
    shift: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`h = x + residual` and `y = dyt(h, ...)` in one pass, forward and backward.

    Args:
        x, residual: Of one shape.
        alpha: One element.
        gamma, beta: One element for each index along `dim`.
        dim: The dimension of the channels: -1 for channels last, 1 for channels first.
        function: "tanh", or for Derf "erf".
        shift: One element, added to `alpha * x`.

    Returns:
        `h, y`.

    Raises:
        ValueError: A shape or a device does not fit, or the function is unknown.
    """
    y, h = _results(x, residual, (alpha, gamma, beta, shift), dim, function)
    return h, y


def _results(x: Tensor, residual: Tensor | None, parameters: Sequence[Any], dim: int, function: str) -> list[Tensor]:
    """y, and with a residual, the sum. The kernels take parameters in the type of x, or in float32 beside 16 bits."""
    if hasattr(x, "to_local"):
        return _on_shards(x, residual, parameters, dim, function)
    own, dtype = widest(x, residual), widest(x, residual, *parameters)
    wide = dtype if dtype == torch.float64 else own
    alpha, gamma, beta, shift = [cast(parameter, dtype) for parameter in parameters]
    results: list[Tensor] = _dyt(cast(x, wide), cast(residual, wide), alpha, gamma, beta, dim, shift, is_erf(function))
    return results if wide == own else [result.to(own) for result in results]


def is_erf(function: str) -> bool:
    if function not in ("tanh", "erf"):
        raise ValueError(f"function must be 'tanh' or 'erf', but is {function!r}")
    return function == "erf"


def _on_shards(x: Any, residual: Any, parameters: Sequence[Any], dim: int, function: str) -> list[Tensor]:
    """Each rank takes its shard of a DTensor. Only partial sums need an exchange first."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    mesh, whole = x.device_mesh, Replicate()
    layout = [whole if placement.is_partial() else placement for placement in x.placements]

    def shard(tensor: Any, placements: Sequence[Any]) -> Any:
        """A parameter that is whole where x is not gets a part of its gradient from each rank."""
        if tensor is None:
            return None
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, mesh, [whole] * mesh.ndim)
        gradient = [Partial() if own == whole != of_x else own for own, of_x in zip(placements, layout, strict=True)]
        return tensor.redistribute(placements=placements).to_local(grad_placements=gradient)

    by_channel = [Shard(0) if placement.is_shard(dim % x.dim()) else whole for placement in layout]
    layouts: Any = ([whole] * mesh.ndim, by_channel, by_channel, [whole] * mesh.ndim)
    results = _results(shard(x, layout), shard(residual, layout), list(map(shard, parameters, layouts)), dim, function)
    strides = torch.empty_like(torch.empty_strided(x.shape, x.stride(), device="meta")).stride()
    return [DTensor.from_local(result, mesh, layout, shape=x.shape, stride=strides) for result in results]
