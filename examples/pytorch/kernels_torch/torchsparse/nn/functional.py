"""The functions of the layers, and those that move features between points and voxels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...sparse.grouping import gather_rows, reduce_segments, segments_of
from ...sparse.maps import lookup_coordinates
from .._sizes import make_ntuple
from .._voxels import Voxels
from ..tensor import SparseTensor
from ._conv import conv3d, downsampled
from .utils import fapply

__all__ = [
    "calc_ti_weights",
    "conv3d",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spvoxelize",
]

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """A hash of 60 bits for each row of (x, y, z, batch). With offsets of [taps, 3], it is [taps, rows]."""
    if coords.dtype != torch.int32 or coords.dim() != 2 or coords.shape[1] != 4:
        raise ValueError(f"sphash: coords must be int32 of [rows, 4], but is {coords.dtype} of {list(coords.shape)}")
    columns = coords.T if offsets is None else coords.T[:, None] + functional.pad(offsets, (0, 1)).T[..., None]
    hashes: Any = _FNV_BASIS
    for column in columns.to(torch.int64, memory_format=torch.contiguous_format).bitwise_and_(2**32 - 1):
        hashes = (column ^ hashes).mul_(_FNV_PRIME)
    folded: Tensor = (hashes >> 60 & 15) ^ (hashes & 2**60 - 1)
    return folded


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """For each query, the first of the references that equals it, or -1."""
    known, asked = (each.long().reshape(-1, 1).contiguous().view(torch.int32) for each in (references, queries))
    return lookup_coordinates(known, asked).long().view(queries.shape)


def spcount(coords: Tensor, num: int) -> Tensor:
    """How often each number below `num` occurs."""
    return segments_of(coords, num).starts.diff()


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """Each voxel's sum of its points' features, divided by its count. `coords` has each point's voxel, or -1."""
    points = segments_of(coords, counts.shape[0])
    own_counts = points.starts.diff()
    share = (own_counts / counts.clamp(min=1).to(torch.promote_types(feats.dtype, torch.float32))).where(counts > 0, 0)
    return reduce_segments(feats, points, "average") * share[:, None].to(feats.dtype)


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """[8, points]: the trilinear weights of the corners that exist, which sum to 1. z runs fastest."""
    positions = coords.detach()[:, :3].T.to(torch.promote_types(coords.dtype, torch.float32))
    above = (positions - (positions / scale).floor() * scale) / scale
    x, y, z = torch.stack([1 - above, above], 1)
    weights = (x[:, None, None] * y[:, None] * z).flatten(0, 2).masked_fill(idx_query == -1, 0)
    normalised: Tensor = weights / (weights.sum(0) + 1e-8)
    return normalised


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """Each point's weighted sum of voxels. `coords` and `weights` are [points, 8], and a voxel of -1 adds nothing."""
    return gather_rows(feats, coords, weights)


def spdownsample(coords: Tensor, stride: Any = 2, kernel_size: Any = 2, tensor_stride: Any = 1) -> Tensor:
    """The sorted coordinates of a strided convolution's outputs."""
    window = (make_ntuple(sizes, 3) for sizes in (tensor_stride, kernel_size, stride))
    made: Tensor = Voxels(None, downsampled(Voxels(coords).lattice(), *window)).coords()
    return made


def spcrop(input: SparseTensor, coords_min: Any = None, coords_max: Any = None) -> SparseTensor:
    """The rows from `coords_min` to below `coords_max`, without any maps."""
    cells = input.coords[:, :3]
    inside = torch.ones_like(cells, dtype=torch.bool)
    for bound, holds in ((coords_min, torch.ge), (coords_max, torch.lt)):
        inside = inside if bound is None else inside & holds(cells, cells.new_tensor(bound))
    kept = inside.all(1)
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride)


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    """[batches, channels]. A batch without rows gets 0."""
    return reduce_segments(inputs.feats, inputs._known_voxels().samples(), "average")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    """[batches, channels]. A batch without rows gets 0."""
    return reduce_segments(inputs.feats, inputs._known_voxels().samples(), "max")


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    """On the features."""
    return fapply(input, functional.relu, inplace=inplace)


def leaky_relu(input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True) -> SparseTensor:
    """On the features."""
    return fapply(input, functional.leaky_relu, negative_slope=negative_slope, inplace=inplace)
