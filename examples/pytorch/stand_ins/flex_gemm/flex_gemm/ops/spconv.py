"""FlexGEMM's convolutions. As there, float uses TF32."""

from collections.abc import Sequence
from functools import partial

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


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: kt.Map | None = None,
    out_coords: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Tensor, kt.Map]:
    """The output, its coordinates, and a cache for later calls on the same ones. `shape` is (N, C, X, Y, Z)."""
    if len(feats) != len(coords):
        raise ValueError(f"sparse_conv3d: feats has {len(feats)} rows, but coords has {len(coords)}")
    window = tuple(tuple(sizes) for sizes in (weight.shape[1:4], stride, padding, dilation))
    cache = neighbor_cache
    if cache is not None and (cache.window[:4], len(cache.in_level.coords)) != (window, len(coords)):
        raise ValueError("sparse_conv3d: neighbor_cache was built for another window, or for other coords")
    if cache is None or not cache.in_level.is_of(coords):
        level = kt.Level(coords, shape[0], shape[2:])
        cache = level.strided(*window) if out_coords is None else level.onto(kt.Level(out_coords), *window)
    return kt.sparse_conv(feats, weight, bias, cache, allow_tf32=True), cache.out_level.coords, cache
