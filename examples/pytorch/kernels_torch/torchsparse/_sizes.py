"""A size for each axis."""

from operator import index
from typing import Any

from torch import Tensor

from ..sparse.lattice import plain


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    """From one size for all axes, or a sequence or a tensor of them."""
    if isinstance(x, int):
        return (index(x),) * ndim
    sizes = plain(x.flatten().tolist() if isinstance(x, Tensor) else x)
    if len(sizes) != ndim:
        raise ValueError(f"{ndim} sizes are needed, but {x} has {len(sizes)}")
    return sizes
