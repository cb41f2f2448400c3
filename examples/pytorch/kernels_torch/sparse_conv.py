"""Sparse 3D convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.library import register_fake

from ._library import empty_gradients, ops
from ._types import autocast, cast, is_autocast, widest

_sparse_conv = ops.sparse_conv.default


@dataclass(frozen=True, eq=False)
class NeighborCache:
    """What layers of one kernel and dilation share on one set of voxels. It is not a format for saving."""

    neighbors: Tensor
    plan: Tensor
    kernel: tuple[int, ...]
    dilation: tuple[int, ...]
    coords: Tensor | None = field(default=None, repr=False)  # what it was built from, if that is known
    coords_version: int | None = field(default=None, repr=False)


def _version(tensor: Tensor) -> int | None:
    """How often the tensor has been edited, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() or tensor.is_inference() else tensor._version


def _is_current(cache: NeighborCache, coords: Tensor) -> bool:
    """Comparing the values would stall the stream, so only the very same, unedited memory counts as equal."""
    known = cache.coords
    if known is None:
        return True
    if known is not coords and (torch.compiler.is_compiling() or not _is_alias(known, coords)):
        return False
    version = _version(known)
    return version is None or cache.coords_version in (None, version)


def _is_alias(a: Tensor, b: Tensor) -> bool:
    return (a.device, a.dtype, a.data_ptr(), a.stride()) == (b.device, b.dtype, b.data_ptr(), b.stride())


def _per_axis(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value,) * 3 if isinstance(value, int) else tuple(value)


def build_neighbor_cache(
    coords: Tensor, kernel: int | Sequence[int] = 3, dilation: int | Sequence[int] = 1
) -> NeighborCache:
    """The submanifold map of `coords`, which is integer rows of (batch, x, y, z), and its plan."""
    kernel, dilation = _per_axis(kernel), _per_axis(dilation)
    neighbors = ops.neighbor_map(coords, kernel, dilation)
    return NeighborCache(neighbors, sparse_conv_plan(neighbors), kernel, dilation, coords, _version(coords))


def sparse_conv_plan(neighbors: Tensor) -> Tensor:
    """The map, rearranged for the kernels. Its contents are private.

    It only saves time. If it or the map is edited, copied or moved, a convolution plans the map again for itself.
    """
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

    An entry outside the rows of `feats` adds nothing. The result has the type of `feats`. `symmetric` only checks
    that the map has as many rows as `feats`: the maps of `build_neighbor_cache` get the cheaper gradient by themselves.
    """
    plan = sparse_conv_plan(neighbors) if plan is None else plan
    if is_autocast(feats):
        feats, weight, bias = autocast(feats), autocast(weight), autocast(bias)
    dtype = widest(feats, weight, bias)
    out = _sparse_conv(cast(feats, dtype), cast(weight, dtype), cast(bias, dtype), neighbors, plan, symmetric)
    return cast(out, feats.dtype)  # type: ignore[no-any-return]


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
    returns no new one. A cache of another tensor of coordinates is replaced. `shape` is (X, Y, Z) or
    (N, C, X, Y, Z). The map needs no grid, so voxels outside it are neighbours like any others.
    """
    name = "sparse_submanifold_conv3d"
    if len(shape) not in (3, 5):
        raise ValueError(f"{name}: shape must have three or five entries, but is {tuple(shape)}")
    kernel = tuple(map(int, weight.shape[1:4]))
    if weight.dim() != 5 or kernel[0] * kernel[1] * kernel[2] % 2 == 0:
        raise ValueError(f"{name}: weight must be [Co, Kx, Ky, Kz, Ci] with odd K, but has shape {list(weight.shape)}")
    if coords.device != feats.device:
        raise ValueError(f"{name}: coords must be on {feats.device}, but is on {coords.device}")
    if coords.shape[:1] != feats.shape[:1]:
        raise ValueError(f"{name}: coords must have as many rows as feats, but has shape {list(coords.shape)}")

    cache = build_neighbor_cache(coords, kernel, dilation) if neighbor_cache is None else neighbor_cache
    if not isinstance(cache, NeighborCache):
        raise TypeError(f"{name}: neighbor_cache must be None or come from this module, but is {type(cache).__name__}")
    if cache.kernel != kernel or cache.dilation != _per_axis(dilation):
        raise ValueError(f"{name}: neighbor_cache was built for kernel {cache.kernel} and dilation {cache.dilation}")
    if cache.neighbors.shape[0] != coords.shape[0] or cache.neighbors.device != coords.device:
        raise ValueError(f"{name}: neighbor_cache was built for other coords")
    if not _is_current(cache, coords):
        cache = build_neighbor_cache(coords, kernel, dilation)
    out = sparse_conv(feats, weight.flatten(1, 3), bias, cache.neighbors, cache.plan, symmetric=True)
    return out, cache if cache_neighbor_map else neighbor_cache


def _map_fake(coords: Tensor, kernel: Sequence[int], dilation: Sequence[int]) -> Tensor:
    return coords.new_empty(coords.shape[0], kernel[0] * kernel[1] * kernel[2], dtype=torch.int32)


def _forward_fake(feats: Tensor, weight: Tensor, bias: Tensor | None, neighbors: Tensor, *_: object) -> Tensor:
    return feats.new_empty(neighbors.shape[0], weight.shape[0])


def _backward_fake(d_output: Tensor, feats: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    return empty_gradients(feats, (feats.shape, weight.shape, weight.shape[:1]), wanted=rest[-1])


register_fake("kernels_torch::neighbor_map", _map_fake)
register_fake("kernels_torch::sparse_conv", _forward_fake)
register_fake("kernels_torch::sparse_conv_backward", _backward_fake)
