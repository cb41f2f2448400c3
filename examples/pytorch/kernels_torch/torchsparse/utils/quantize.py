"""From points to distinct voxels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["sparse_quantize"]


def sparse_quantize(
    coords: NDArray[Any], voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The distinct `floor(coords / voxel_size)`, sorted; if asked, each one's first point, and each point's voxel.

    As in TorchSparse 1.4, the cells are moved so that the lowest on each axis is 0.
    """
    cells = np.floor(np.asarray(coords) / np.broadcast_to(voxel_size, 3))
    cells = cells - cells.min(0) if len(cells) else cells
    if not np.all(cells < 2**31):
        raise ValueError("sparse_quantize: the points must be finite, and their cells must fit int32")
    cells = cells.astype(np.int32)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(0, initial=0) + 1)
    _, index, inverse = np.unique(keys, return_index=True, return_inverse=True)
    made = [cells[index], *[index] * return_index, *[inverse] * return_inverse]
    return made if len(made) > 1 else made[0]
