"""3x3x3 submanifold convolution in fp16, with a bias and its map built beforehand; and building that map.

spconv is not made for graph capture, so in these rows no library is captured.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

import kernels_torch

from .case import OURS, Case, Contenders, Work, forward_or_backward, normal
from .voxels import voxel_set

LAYERS = [
    ("shell_64", 1024),
    ("shell_128", 512),
    ("shell_256", 256),
    ("spot_512", 128),
    ("shell_512", 64),
    ("lidar_x6", 64),
    ("office", 32),
    ("lidar_x6", 16),
]


def _with_peers(ours: Callable[[], Work], theirs: Callable[[str], Work]) -> Contenders:
    """The two peers have one interface."""
    return {OURS: ours, "spconv-triton": partial(theirs, "spconv_triton"), "spconv": partial(theirs, "spconv")}


def _extent(coords: Tensor) -> list[int]:
    """The batches, then the grid."""
    return [int(size) for size in coords.amax(0) + 1]


def _layer_contenders(backward: bool, voxels: str, channels: int) -> Contenders:
    coords = voxel_set(voxels)
    batches, *grid = _extent(coords)
    feats, d_out = (normal(len(coords), channels, dtype=torch.float16) for _ in range(2))
    weight = torch.nn.Parameter(
        normal(channels, 3, 3, 3, channels, dtype=feats.dtype, deviation=(13 * channels) ** -0.5)
    )
    bias = torch.nn.Parameter(normal(channels, dtype=feats.dtype))
    inputs = [feats.requires_grad_(), weight, bias]

    def ours() -> Work:
        cache = kernels_torch.Level(coords).submanifold(share_repeats=False)
        layer = partial(kernels_torch.sparse_submanifold_conv3d, feats, coords, grid, weight, bias, cache)
        return forward_or_backward(backward, lambda: layer()[:1], inputs, [d_out])

    def theirs(package: str) -> Work:
        peer = import_module(f"{package}.pytorch")
        layer = peer.SubMConv3d(channels, channels, 3, indice_key="map").train(backward)
        layer.weight, layer.bias = weight, bias
        with torch.no_grad():
            out = layer(peer.SparseConvTensor(feats, coords, grid, batches))
        mapped = out.replace_feature(feats)
        return forward_or_backward(backward, lambda: [layer(mapped).features], inputs, [d_out])

    return _with_peers(ours, theirs)


def _map_contenders(voxels: str) -> Contenders:
    """Each library also sorts the rows by their taps. The maps must be equal."""
    coords = voxel_set(voxels)
    batches, *grid = _extent(coords)

    def theirs(package: str) -> Work:
        ops = import_module(f"{package}.pytorch.ops")
        window = {"ksize": [3] * 3, "stride": [1] * 3, "padding": [1] * 3, "dilation": [1] * 3, "out_padding": [0] * 3}
        algorithm = import_module(f"{package}.core").ConvAlgo.MaskImplicitGemm
        allocator = import_module(f"{package}.pytorch.core").ThrustSortAllocator(coords.device)
        build = partial(ops.get_indice_pairs_implicit_gemm, coords, batches, grid, algorithm, **window)
        return lambda: [build(subm=True, is_train=False, alloc=allocator)[2].T]

    def ours() -> list[Tensor]:
        neighbors = kernels_torch.submanifold_map(coords)
        kernels_torch.sparse_conv_plan(neighbors, coords)
        return [neighbors]

    return _with_peers(lambda: ours, theirs)


def cases() -> Iterator[Case]:
    for direction in ("forward", "backward"):
        for voxels, channels in LAYERS:
            contenders = partial(_layer_contenders, direction == "backward", voxels, channels)
            yield Case(f"sparse_conv_{direction}/f16/{voxels}/{channels}", contenders, capturable=False)
    for voxels in ("shell_64", "shell_512", "lidar_x6"):
        yield Case(f"map_and_plan/{voxels}", partial(_map_contenders, voxels), capturable=False)
