"""Sparse 3D convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._ops.casts import autocast, cast, is_autocast, widest
from .._ops.library import confirmed, empty_gradients, ops, register_shapes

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
    neighbors = confirmed(ops.neighbor_map(coords, kernel, dilation))
    return NeighborCache(neighbors, sparse_conv_plan(neighbors, coords), kernel, dilation, coords, _version(coords))


def sparse_conv_plan(neighbors: Tensor, coords: Tensor | None = None) -> Tensor:
    """The map, rearranged for the kernels. Its contents are private.

    It only saves time. If it or the map is edited, copied or moved, a convolution plans the map again for itself.
    With the `coords` of the map's rows, it orders the work on shuffled rows by place.
    """
    return confirmed(ops.sparse_conv_plan(neighbors, coords))


def sparse_conv(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: Tensor,
    plan: Tensor | None = None,
    *,
    allow_tf32: bool | None = None,
    groups: int = 1,
) -> Tensor:
    """`out[i] = bias + sum over t of weight[:, t] @ feats[neighbors[i, t]]`, over any map.

    An entry outside the rows of `feats` adds nothing. The result has the type of `feats`. Unless `allow_tf32` is
    given, `torch.backends.cuda.matmul` decides. `weight` is [out, taps, in / groups].
    """
    feats, dtype = _input_and_result_type(feats, weight, bias)
    out: Tensor = _sparse_conv(feats, weight, bias, neighbors, plan, allow_tf32, False, (), groups)
    return cast(out, dtype)


def sparse_conv_fused(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: Tensor | None,
    *,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 1e-5,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str = "none",
    leaky_slope: float = 0.01,
    allow_tf32: bool | None = None,
    groups: int = 1,
) -> Tensor:
    """`activation((sparse_conv(...) - mean) / sqrt(variance + eps) * scale + shift + residual)`, rounded once.

    `activation` is "none", "relu", "leaky_relu", "silu" or "gelu". Where a gradient is needed, SiLU and GELU take a
    second kernel; where the norm's tensors need one, every step after the convolution is PyTorch's own operator.
    Without `neighbors` it is a linear layer, whose `weight` has one tap.
    """
    feats, dtype = _input_and_result_type(feats, weight, bias, residual)
    epilogue = (mean, variance, scale, shift, eps, residual, activation, leaky_slope)
    out: Tensor = ops.sparse_conv_fused(feats, weight, bias, neighbors, *epilogue, allow_tf32, (), groups)
    return cast(out, dtype)


def _input_and_result_type(feats: Tensor, *others: Tensor | None) -> tuple[Tensor, torch.dtype]:
    """The operators bring their other tensors to the type of the features, which may round them only under autocast."""
    if is_autocast(feats):
        feats = autocast(feats)
        return feats, feats.dtype
    return cast(feats, widest(feats, *others)), feats.dtype


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: NeighborCache | None = None,
    dilation: int | Sequence[int] = (1, 1, 1),
    cache_neighbor_map: bool = True,
    *,
    allow_tf32: bool | None = None,
) -> tuple[Tensor, NeighborCache | None]:
    """FlexGEMM's call of this name. `weight` is [Co, Kx, Ky, Kz, Ci].

    Pass the cache that it returns to the later layers on the same `coords`. Without ComfyUI's `cache_neighbor_map`, it
    returns no new one, and unless a gradient is needed it never holds the whole map. A cache of another tensor of
    coordinates is replaced. `shape` is (X, Y, Z) or (N, C, X, Y, Z). The map needs no grid, so voxels outside it are
    neighbours like any others.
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

    feats, dtype = _input_and_result_type(feats, weight, bias)
    if neighbor_cache is None and not cache_neighbor_map and not _needs_gradient(feats, weight, bias):
        out = ops.sparse_conv_in_parts(feats, weight, bias, coords, kernel, _per_axis(dilation), allow_tf32)
        return cast(out, dtype), None

    cache = build_neighbor_cache(coords, kernel, dilation) if neighbor_cache is None else neighbor_cache
    if not isinstance(cache, NeighborCache):
        raise TypeError(f"{name}: neighbor_cache must be None or come from this module, but is {type(cache).__name__}")
    if cache.kernel != kernel or cache.dilation != _per_axis(dilation):
        raise ValueError(f"{name}: neighbor_cache was built for kernel {cache.kernel} and dilation {cache.dilation}")
    if cache.neighbors.shape[0] != coords.shape[0] or cache.neighbors.device != coords.device:
        raise ValueError(f"{name}: neighbor_cache was built for other coords")
    if not _is_current(cache, coords):
        cache = build_neighbor_cache(coords, kernel, dilation)
    out = _sparse_conv(feats, weight, bias, cache.neighbors, cache.plan, allow_tf32, True)
    return cast(out, dtype), cache if cache_neighbor_map else neighbor_cache


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _forward_fake(feats: Tensor, weight: Tensor, bias: Tensor | None, neighbors: Tensor | None, *_: object) -> Tensor:
    return feats.new_empty((feats if neighbors is None else neighbors).shape[0], weight.shape[0])


def _backward_fake(
    d_output: Tensor,
    feats: Tensor,
    weight: Tensor,
    neighbors: Tensor,
    plan: Tensor | None,
    wanted: Sequence[bool],
    tf32: bool | None = None,
    float_gradients: bool = False,
    private_map: bool = False,
    window: Sequence[int] = (),
    groups: int = 1,
) -> list[Tensor]:
    like = feats.new_empty((), dtype=torch.promote_types(feats.dtype, torch.float32)) if float_gradients else feats
    d_feats = empty_gradients(feats, [feats.shape], wanted[:1])
    return d_feats + empty_gradients(like, (weight.shape, weight.shape[:1]), wanted[1:])


def _epilogue_backward_fake(d_output: Tensor, *others: object) -> list[Tensor]:
    return empty_gradients(d_output, [d_output.shape] * 2, (True, bool(others[-1])))


register_shapes("sparse_conv_epilogue_backward", _epilogue_backward_fake)
register_shapes("sparse_conv", _forward_fake)
register_shapes("sparse_conv_fused", _forward_fake)
register_shapes("sparse_conv_in_parts", _forward_fake)
register_shapes("sparse_conv_backward", _backward_fake)
