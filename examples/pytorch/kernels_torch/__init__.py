"""PyTorch operators over the kernels headers. CUDA tensors run the kernels, and CPU tensors the reference."""

from . import fla, minkowski, nn, optim, spconv, torchsparse
from ._flex_gemm import sparse_submanifold_conv3d
from ._ops.library import built_architectures
from .capture import ExportError, FrozenNetwork, PointGrid, compile, explain, export_network, freeze, load_network
from .nn._dyt_functions import dyt, dyt_residual
from .nn._fuse import fuse
from .optim import AdamW
from .optim._functions import adam_upd, adam_upd_with_perlr, masked_adam_upd
from .recurrent.conv import causal_conv, causal_conv_update, recurrent_state
from .recurrent.delta_layer import gated_delta, gated_delta_prefill
from .recurrent.gated_delta import gated_delta_step
from .sparse.conv import sparse_conv, sparse_conv_fused
from .sparse.dense import dense_to_sparse, sparse_to_dense
from .sparse.level import Level, Map, Window
from .sparse.maps import inverse_map, lookup_coordinates, map_onto, sparse_conv_plan, strided_map, submanifold_map
from .sparse.pool import sparse_avg_pool, sparse_max_pool
from .sparse.voxels import Voxels, subdivide_voxels, voxelize

__version__ = "0.3.0"

__all__ = [
    "AdamW",
    "ExportError",
    "FrozenNetwork",
    "Level",
    "Map",
    "PointGrid",
    "Voxels",
    "Window",
    "adam_upd",
    "adam_upd_with_perlr",
    "built_architectures",
    "causal_conv",
    "causal_conv_update",
    "compile",
    "dense_to_sparse",
    "dyt",
    "dyt_residual",
    "explain",
    "export_network",
    "fla",
    "freeze",
    "fuse",
    "gated_delta",
    "gated_delta_prefill",
    "gated_delta_step",
    "inverse_map",
    "load_network",
    "lookup_coordinates",
    "map_onto",
    "masked_adam_upd",
    "minkowski",
    "nn",
    "optim",
    "recurrent_state",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_conv_fused",
    "sparse_conv_plan",
    "sparse_max_pool",
    "sparse_submanifold_conv3d",
    "sparse_to_dense",
    "spconv",
    "strided_map",
    "subdivide_voxels",
    "submanifold_map",
    "torchsparse",
    "voxelize",
]
