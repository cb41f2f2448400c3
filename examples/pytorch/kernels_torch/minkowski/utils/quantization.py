"""From points to distinct voxels."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...sparse.lattice import distinct
from .._kernel import Sizes


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Sizes = 1) -> tuple[Tensor, Tensor]:
    """The first of each set of equal rows, and each row's place among those. There may be one to four columns."""
    if coordinates.dim() != 2 or not 1 <= coordinates.shape[1] <= 4:
        raise NotImplementedError(f"coordinates must have one to four columns, but is {list(coordinates.shape)}")
    _, kept_rows, row_voxels = distinct(functional.pad(coordinates, (0, 4 - coordinates.shape[1])), (1, 1, 1))
    return kept_rows[:, 0].long(), row_voxels[:, 0].long()


def _cells(points: Any, size: Any) -> Tensor:
    """The division is in the points' own library, whose rounding decides the cell of a point on a border."""
    is_array = isinstance(points, np.ndarray)
    if size is not None and not (np.isscalar(size) and size == 1):
        per_axis = np.asarray(size) if is_array else torch.as_tensor(size, dtype=torch.float32, device=points.device)
        points = points / (size if np.isscalar(size) else per_axis)
    cells: Tensor = torch.from_numpy(np.require(points, requirements=["C", "W"])) if is_array else points
    cells = cells.floor() if cells.is_floating_point() else cells
    if cells.numel() and cells.dtype != torch.int32:
        lowest, highest = (float(bound) for bound in cells.aminmax())
        if not -(2**31) <= lowest <= highest < 2**31:
            raise ValueError(f"sparse_quantize: the cells must fit int32, but are from {lowest} to {highest}")
    return cells.int()


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The distinct `floor(coordinates / quantization_size)`, in the order in which they first appear.

    After those come the features of each one's first point, the labels, the first points and each point's voxel, where
    given or asked for. A voxel whose points differ in their labels gets `ignore_label`.
    """
    if any(given is not None and len(given) != len(coordinates) for given in (features, labels)):
        raise ValueError(f"sparse_quantize: features and labels must have the {len(coordinates)} rows of coordinates")
    cells = _cells(coordinates, quantization_size).to(device)
    index, inverse = unique_coordinate_map(cells)
    if return_maps_only and labels is None:
        return (index, inverse) if return_inverse else index
    made: list[Any] = [cells.index_select(0, index)]
    if features is not None:
        made.append(features[index.to(features.device) if isinstance(features, Tensor) else index.cpu().numpy()])
    if labels is not None:
        given = torch.as_tensor(labels, device=index.device).long().reshape(len(cells))
        agreed = given[index]
        made.append(agreed.index_fill_(0, inverse[agreed[inverse] != given], ignore_label))
    made += [index] * return_index + [inverse] * return_inverse
    if labels is not None and isinstance(coordinates, np.ndarray):  # only then does MinkowskiEngine give arrays
        stays = made[1] if features is not None else None
        made = [each if each is stays else each.int().cpu().numpy() for each in made]
    return made[0] if len(made) == 1 else tuple(made)


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """The 64-bit FNV-1 hash of each row, with a column in the place of a byte."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """The number of each row's cell in the box around all rows."""
    cells = (arr - arr.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1), np.uint64)
