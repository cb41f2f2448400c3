"""The voxel sets of docs/reference/benchmarks.md."""

import os
from pathlib import Path

import numpy
import torch
from torch import Tensor

from .case import MissingDataError


def scan(name: str) -> Tensor:
    """Rows of (batch, x, y, z), as the file has them."""
    path = Path(os.environ.get("KERNELS_DATA_DIR", Path(__file__).parents[3] / "shared/data"), f"voxels/{name}.i32")
    if not path.is_file():
        raise MissingDataError(f"no {path}")
    return torch.tensor(numpy.fromfile(path, numpy.int32)).reshape(-1, 4)


def voxel_set(name: str) -> Tensor:
    """Rows of (batch, x, y, z), moved to start at 0, as the peers need."""
    if name.startswith("shell_"):
        size = int(name.removeprefix("shell_"))
        square = (2 * torch.arange(size, dtype=torch.int32) + 1 - size).square()
        distance = square[None, :, None, None] + square[:, None] + square
        return ((4 * distance >= (2 * size - 5) ** 2) & (distance <= size**2)).nonzero().int().contiguous()
    coords = scan(name)
    return coords - coords.amin(0)
