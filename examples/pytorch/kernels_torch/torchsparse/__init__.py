"""The interface of TorchSparse 1.4. docs/guides/minkowski.md is the guide."""

from typing import NoReturn

from . import _face, nn, utils  # noqa: F401
from .tensor import PointTensor, SparseTensor, cat

__all__ = ["PointTensor", "SparseTensor", "cat", "nn", "utils"]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"kernels_torch.torchsparse, which stands in for TorchSparse 1.4, does not provide {name}")
