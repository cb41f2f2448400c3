"""Sparse 3D convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.library import register_autograd, register_fake

from ._library import autocast, empty_gradients, in_their_places, ops


@dataclass(frozen=True, eq=False)
class NeighborCache:
    """What layers of one kernel and dilation share on one set of voxels. It is not a format for saving."""

    neighbors: Tensor
    plan: Tensor
    kernel: tuple[int, ...]
    dilation: tuple[int, ...]


def _per_axis(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value,) * 3 if isinstance(value, int) else tuple(value)


def build_neighbor_cache(
    coords: Tensor, kernel: int | Sequence[int] = 3, dilation: int | Sequence[int] = 1
) -> NeighborCache:
    """The submanifold map of `coords`, which is int32 rows of (batch, x, y, z), and its plan."""
    neighbors = ops.neighbor_map(coords, _per_axis(kernel), _per_axis(dilation))
    return NeighborCache(neighbors, sparse_conv_plan(neighbors), _per_axis(kernel), _per_axis(dilation))


def sparse_conv_plan(neighbors: Tensor) -> Tensor:
    """The map, rearranged for the kernels. Its contents are private, and must not be changed."""
    plan: Tensor = ops.sparse_conv_plan(neighbors)
    return plan


def sparse_conv(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: Tensor,
    plan: Tensor | None = None,
    symmetric: bool = False,
) -> Tensor:
    """`out[i] = bias + sum over t of weight[:, t] @ feats[neighbors[i, t]]`, over any map.

    An entry outside the rows of `feats` adds nothing. For the gradient of `feats`, no two rows of the map may name one
    input under one tap. `symmetric` says that the map is a submanifold one, which makes that gradient cheaper.
    """
    plan = sparse_conv_plan(neighbors) if plan is None else plan
    out: Tensor = ops.sparse_conv(autocast(feats), autocast(weight), autocast(bias), neighbors, plan, symmetric)
    return out


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: NeighborCache | None = None,
    dilation: int | Sequence[int] = (1, 1, 1),
    cache_neighbor_map: bool = True,
) -> tuple[Tensor, NeighborCache | None]:
    """FlexGEMM's call of this name. `weight` is [Co, Kx, Ky, Kz, Ci].

    Pass the cache that it returns to the later layers on the same `coords`; without ComfyUI's `cache_neighbor_map`, it
    returns no new one. `shape` is (X, Y, Z) or (N, C, X, Y, Z). The map needs no grid, so voxels outside it are
    neighbours like any others.
    """
    name = "sparse_submanifold_conv3d"
    if len(shape) not in (3, 5):
        raise ValueError(f"{name}: shape must have three or five entries, but is {tuple(shape)}")
    if weight.dim() != 5 or any(size % 2 == 0 for size in weight.shape[1:4]):
        raise ValueError(f"{name}: weight must be [Co, Kx, Ky, Kz, Ci] with odd K, but has shape {list(weight.shape)}")
    if not weight.is_contiguous():
        raise ValueError(f"{name}: weight must be contiguous, but has strides {list(weight.stride())}")
    if coords.device != feats.device:
        raise ValueError(f"{name}: coords must be on {feats.device}, but is on {coords.device}")
    if coords.shape[:1] != feats.shape[:1]:
        raise ValueError(f"{name}: coords must have as many rows as feats, but has shape {list(coords.shape)}")

    kernel = tuple(int(size) for size in weight.shape[1:4])
    cache = build_neighbor_cache(coords, kernel, dilation) if neighbor_cache is None else neighbor_cache
    if not isinstance(cache, NeighborCache):
        raise TypeError(f"{name}: neighbor_cache must be None or come from this module, but is {type(cache).__name__}")
    if cache.kernel != kernel or cache.dilation != _per_axis(dilation):
        raise ValueError(f"{name}: neighbor_cache was built for kernel {cache.kernel} and dilation {cache.dilation}")
    if cache.neighbors.shape[0] != coords.shape[0] or cache.neighbors.device != coords.device:
        raise ValueError(f"{name}: neighbor_cache was built for other coords")
    out = sparse_conv(feats, weight.flatten(1, 3), bias, cache.neighbors, cache.plan, symmetric=True)
    return out, cache if cache_neighbor_map else neighbor_cache


def _map_fake(coords: Tensor, kernel: Sequence[int], dilation: Sequence[int]) -> Tensor:
    return coords.new_empty(coords.shape[0], kernel[0] * kernel[1] * kernel[2])


def _forward_fake(feats: Tensor, weight: Tensor, bias: Tensor | None, neighbors: Tensor, *_: object) -> Tensor:
    return feats.new_empty(neighbors.shape[0], weight.shape[0])


def _backward_fake(d_output: Tensor, feats: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    return empty_gradients(feats, (feats.shape, weight.shape, weight.shape[:1]), wanted=rest[-1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    feats, weight, _, neighbors, plan, ctx.symmetric = inputs
    ctx.save_for_backward(feats, weight, neighbors, plan)


def _backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:3]
    gradients = ops.sparse_conv_backward(d_output.contiguous(), *ctx.saved_tensors, ctx.symmetric, wanted)
    return *in_their_places(gradients, wanted), None, None, None


register_fake("kernels_torch::neighbor_map", _map_fake)
register_fake("kernels_torch::sparse_conv", _forward_fake)
register_fake("kernels_torch::sparse_conv_backward", _backward_fake)
register_autograd("kernels_torch::sparse_conv", _backward, setup_context=_save)
