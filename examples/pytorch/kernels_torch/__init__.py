"""PyTorch operators over the kernels headers. CUDA tensors run the kernels, and CPU tensors the reference."""

from ._library import built_architectures
from .adam import adam_upd, adam_upd_with_perlr, masked_adam_upd
from .dyt import dyt
from .optimizer import AdamW
from .recurrent_state import causal_conv, causal_conv_update, recurrent_state
from .sparse_conv import NeighborCache, build_neighbor_cache, sparse_conv, sparse_conv_plan, sparse_submanifold_conv3d

__all__ = [
    "AdamW",
    "NeighborCache",
    "adam_upd",
    "adam_upd_with_perlr",
    "build_neighbor_cache",
    "built_architectures",
    "causal_conv",
    "causal_conv_update",
    "dyt",
    "masked_adam_upd",
    "recurrent_state",
    "sparse_conv",
    "sparse_conv_plan",
    "sparse_submanifold_conv3d",
]
