"""FlexGEMM's convolutions. As there, float uses TF32."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

import kernels_torch as kt

sparse_submanifold_conv3d = partial(kt.sparse_submanifold_conv3d, allow_tf32=True)


class Algorithm:
    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


def set_algorithm(algorithm: str) -> None:
    """Has no effect: the library picks each layer's kernel."""


def set_hashmap_ratio(ratio: float) -> None:
    """Has no effect: the library sizes its own table."""


class StridedCache(NamedTuple):
    window: list[tuple[int, ...]]
    in_rows: int
    out_coords: Tensor
    neighbors: Tensor


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: StridedCache | None = None,
    out_coords: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Tensor, StridedCache]:
    """The output, its coordinates, and a cache for later calls on the same ones. `shape` is (N, C, X, Y, Z)."""
    if len(feats) != len(coords):
        raise ValueError(f"sparse_conv3d: feats has {len(feats)} rows, but coords has {len(coords)}")
    window = [tuple(sizes) for sizes in (weight.shape[1:4], stride, padding, dilation)]
    if neighbor_cache is None:
        if out_coords is None:
            out_coords, neighbors = kt.strided_map(coords, shape[0], shape[2:], *window)
        else:
            neighbors = kt.map_onto(coords, out_coords, *window, share_repeats=True)
        neighbor_cache = StridedCache(window, len(coords), out_coords, neighbors)
    elif neighbor_cache[:2] != (window, len(coords)):
        raise ValueError("sparse_conv3d: neighbor_cache was built for another window, or for other coords")
    out = kt.sparse_conv(feats, weight, bias, neighbor_cache.neighbors, allow_tf32=True)
    return out, neighbor_cache.out_coords, neighbor_cache
