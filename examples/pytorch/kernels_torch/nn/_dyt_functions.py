"""Dynamic Tanh, and Derf, which has erf in its place."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._ops.casts import cast, widest
from .._ops.library import empty_gradients, ops, register_shapes

Function = Literal["tanh", "erf"]

_dyt = ops.dyt.default
_dyt_residual = ops.dyt_residual.default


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
    """`gamma * tanh(alpha * x) + beta`, in the type of `x` and its order in memory.

    `alpha` has one element, and `gamma` and `beta` one for each index along `dim`. With `function="erf"` it is
    `gamma * erf(alpha * x + shift) + beta`.
    """
    if hasattr(x, "to_local"):
        return _on_shards(x, None, alpha, gamma, beta, dim, function, shift)[0]
    # The kernels take parameters in the type of x, or in float32 beside a 16-bit one.
    dtype = widest(x, alpha, gamma, beta, shift)
    wide = cast(x, dtype) if dtype == torch.float64 else x
    parameters = (cast(alpha, dtype), cast(gamma, dtype), cast(beta, dtype))
    y: Tensor = _dyt(wide, *parameters, dim, cast(shift, dtype), is_erf(function))
    return y if wide is x else y.to(x.dtype)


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
    """`h = x + residual` and `y = dyt(h, ...)` in one pass, forward and backward. Returns `h, y`."""
    if hasattr(x, "to_local"):
        h, y = _on_shards(x, residual, alpha, gamma, beta, dim, function, shift)
        return h, y
    own = widest(x, residual)
    dtype = widest(x, residual, alpha, gamma, beta, shift)
    terms = [cast(term, dtype if dtype == torch.float64 else own) for term in (x, residual)]
    parameters = [cast(parameter, dtype) for parameter in (alpha, gamma, beta)]
    h, y = _dyt_residual(*terms, *parameters, dim, cast(shift, dtype), is_erf(function))
    return cast(h, own), cast(y, own)


def is_erf(function: str) -> bool:
    if function not in ("tanh", "erf"):
        raise ValueError(f"function must be 'tanh' or 'erf', but is {function!r}")
    return function == "erf"


def _on_shards(
    x: Any, residual: Any, alpha: Any, gamma: Any, beta: Any, dim: int, function: Function, shift: Any
) -> list[Tensor]:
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
    rest = (shard(alpha, [whole] * mesh.ndim), shard(gamma, by_channel), shard(beta, by_channel), dim)
    shift, own = shard(shift, [whole] * mesh.ndim), shard(x, layout)
    results = (
        [dyt(own, *rest, function=function, shift=shift)]
        if residual is None
        else dyt_residual(own, shard(residual, layout), *rest, function=function, shift=shift)
    )
    strides = torch.empty_like(torch.empty_strided(x.shape, x.stride(), device="meta")).stride()
    return [DTensor.from_local(result, mesh, layout, shape=x.shape, stride=strides) for result in results]


def _backward_fake(
    dy: Tensor,
    x: Tensor,
    alpha: Tensor,
    gamma: Tensor | None,
    dim: int,
    wanted: Sequence[bool],
    shift: Tensor | None = None,
    erf: bool = False,
    wants_shift: bool = False,
    dsum: Tensor | None = None,
) -> list[Tensor]:
    shapes = (alpha.shape, [x.shape[dim]], [x.shape[dim]], () if shift is None else shift.shape)
    return ([torch.empty_like(x)] if wanted[0] else []) + empty_gradients(alpha, shapes, [*wanted[1:], wants_shift])


register_shapes("dyt", lambda x, *_: torch.empty_like(x))
register_shapes("dyt_residual", lambda x, *_: (torch.empty_like(x), torch.empty_like(x)))
register_shapes("dyt_backward", _backward_fake)
