"""The layers and their functions."""

from typing import NoReturn

from . import functional, modules, utils
from .modules import BatchNorm, Conv3d, GlobalAvgPool, GlobalMaxPool, GroupNorm, LeakyReLU, ReLU, SparseCrop

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "LeakyReLU",
    "ReLU",
    "SparseCrop",
    "functional",
    "modules",
    "utils",
]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"kernels_torch.torchsparse.nn, which stands in for torchsparse.nn, does not provide {name}")
