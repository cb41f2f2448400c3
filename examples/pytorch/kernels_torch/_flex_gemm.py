"""FlexGEMM's submanifold convolution. stand_ins/flex_gemm has the rest of its interface."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._ops.casts import cast
from ._ops.library import ops
from .sparse.conv import convolve, input_and_result_type
from .sparse.level import Level, Map


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: Map | None = None,
    dilation: int | Sequence[int] = (1, 1, 1),
    cache_neighbor_map: bool = True,
    *,
    allow_tf32: bool | None = None,
) -> tuple[Tensor, Map | None]:
    """FlexGEMM's call of this name. A row that repeats a coordinate reads only itself.

    Args:
        feats: [rows, in_channels].
        coords: Integer rows of (batch, x, y, z).
        shape: (X, Y, Z) or (N, C, X, Y, Z). The map needs no grid, so voxels outside it are neighbours too.
        weight: [out_channels, Kx, Ky, Kz, in_channels], with odd K.
        bias: [out_channels].
        neighbor_cache: What an earlier layer on the same `coords` returned. It is trusted if `Level.is_of` holds for
            its level, and else replaced.
        dilation: For all axes or for each.
        cache_neighbor_map: ComfyUI's option. Without it, the call returns no new cache, and unless a gradient is
            needed, it works through the rows in up to eight parts and never holds the whole map.
        allow_tf32: As in `sparse_conv`.

    Returns:
        [rows, out_channels], and the cache for later layers.

    Raises:
        ValueError: A shape or a device does not fit, or the cache is for another kernel, dilation or number of rows.
        TypeError: `neighbor_cache` is not a Map.
    """
    name, cache = "sparse_submanifold_conv3d", neighbor_cache
    if len(shape) not in (3, 5):
        raise ValueError(f"{name}: shape must have three or five entries, but is {tuple(shape)}")
    kernel = tuple(map(int, weight.shape[1:4]))
    dilation = (dilation,) * 3 if isinstance(dilation, int) else tuple(dilation)
    if weight.dim() != 5 or kernel[0] * kernel[1] * kernel[2] % 2 == 0:
        raise ValueError(f"{name}: weight must be [Co, Kx, Ky, Kz, Ci] with odd K, but has shape {list(weight.shape)}")
    if coords.device != feats.device:
        raise ValueError(f"{name}: coords must be on {feats.device}, but is on {coords.device}")
    if coords.shape[:1] != feats.shape[:1]:
        raise ValueError(f"{name}: coords must have as many rows as feats, but has shape {list(coords.shape)}")

    feats, dtype = input_and_result_type(feats, weight, bias)
    if cache is not None:
        if not isinstance(cache, Map):
            raise TypeError(f"{name}: neighbor_cache must be None or a Map, but is {type(cache).__name__}")
        if cache.in_level is not cache.out_level or (cache.window.kernel, cache.window.dilation) != (kernel, dilation):
            raise ValueError(f"{name}: neighbor_cache was built for another layer, with the {cache.window}")
        if cache.in_level._held.shape[0] != coords.shape[0] or cache.in_level._held.device != coords.device:
            raise ValueError(f"{name}: neighbor_cache was built for other coords")
    elif not cache_neighbor_map and not _needs_gradient(feats, weight, bias):
        return cast(ops.sparse_conv_in_parts(feats, weight, bias, coords, kernel, dilation, allow_tf32), dtype), None
    if cache is None or not cache.in_level.is_of(coords):
        cache = Level(coords).submanifold(kernel, dilation, share_repeats=False)
    out = convolve(feats, weight, bias, *cache._arguments, allow_tf32, 1)
    return cast(out, dtype), cache if cache_neighbor_map else neighbor_cache


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
