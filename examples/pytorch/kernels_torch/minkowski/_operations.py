"""Joining, pruning and sampling tensors, and converting between dense and sparse ones."""

import builtins
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..sparse.grouping import gather_rows
from ._tensor import SparseTensor, TensorField, union
from ._window import MinkowskiModuleBase


def _across(tensors: tuple[Any, ...], join: Callable[[list[Tensor]], Tensor]) -> Any:
    """They are given one by one, or as a list."""
    first, *others = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors
    return first._with(join([first._F, *[first._features_of(other) for other in others]]))


def _total(parts: list[Tensor]) -> Tensor:
    return builtins.sum(parts[1:], parts[0])


def cat(*sparse_tensors: Any) -> Any:
    """Joins the channels of tensors with one key."""
    return _across(sparse_tensors, lambda parts: torch.cat(parts, 1))


def sum(*sparse_tensors: Any) -> Any:
    """The sum of tensors with one key."""
    return _across(sparse_tensors, _total)


def mean(*sparse_tensors: Any) -> Any:
    """The mean of tensors with one key."""
    return _across(sparse_tensors, lambda parts: _total(parts) / len(parts))


def var(*sparse_tensors: Any) -> Any:
    """The variance of tensors with one key. It divides by their number."""
    return _across(sparse_tensors, lambda parts: torch.stack(parts).var(0, correction=0))


class _Stack(nn.Sequential):
    _across: Any

    def forward(self, x: Any) -> Any:
        return type(self)._across([module(x) for module in self])


class MinkowskiStackCat(_Stack):
    """`cat` of its modules' results on one input."""

    _across = cat


class MinkowskiStackSum(_Stack):
    """`sum` of its modules' results on one input."""

    _across = sum


class MinkowskiStackMean(_Stack):
    """`mean` of its modules' results on one input."""

    _across = mean


class MinkowskiStackVar(_Stack):
    """`var` of its modules' results on one input."""

    _across = var


class MinkowskiUnion(nn.Module):
    """The sum of tensors of one manager, over the union of their voxels."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        return union(list(inputs))


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows where a bool mask is true, in their order, under a new key."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        mask = mask.ne(0) if mask.dtype == torch.uint8 else mask
        voxels, kept_rows, row_voxels = input._voxels.pruned(mask.to(input.device).flatten())
        key = input._manager._add(voxels, input.coordinate_map_key._value()[0], "pruned")
        return input._with(gather_rows(input._F, kept_rows, back=row_voxels), key)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`features_at_coordinates`. If asked, it also returns the pairs of voxels and points, and their weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        neighbors, weights = input._corners(tfield)
        features = gather_rows(input._F, neighbors, weights)
        if not self.return_kernel_map and not self.return_weights:
            return features
        points, corners = neighbors.ge(0).nonzero().unbind(1)
        pairs = [(neighbors[points, corners], points.int())] if self.return_kernel_map else []
        return features, *pairs, *([weights[points, corners]] if self.return_weights else [])


def dense_coordinates(shape: Any) -> Tensor:
    """The coordinates of every cell of a tensor of [batches, channels, *grid]."""
    return torch.ones(shape[0], *shape[2:], dtype=torch.bool).nonzero().int()


def to_sparse(x: Tensor, format: str | None = None, coordinates: None = None, device: Any = None) -> SparseTensor:
    """The cells that are not all zero. `format` has a letter for each dimension, as the default "BCXXX" does."""
    if format is not None and (len(format) != x.dim() or format[0] != "B" or format.count("C") != 1):
        raise ValueError(f"to_sparse: format must have {x.dim()} letters, with B first and one C, but is {format}")
    rows = x.movedim(1 if format is None else format.index("C"), -1)
    cells = rows.ne(0).any(-1).nonzero()
    return SparseTensor(rows[cells.unbind(1)], cells.int(), device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Every cell of a tensor of [batches, channels, *grid]."""
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), cells, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """A field's `sparse()`, or a dense tensor's cells. As in MinkowskiEngine, zeros go only if both are given."""

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        drops_zeros = self.remove_zeros and self.coordinates is not None
        return to_sparse(input) if drops_zeros else to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    """The first result of `dense(shape)`."""

    def __init__(self, shape: Any = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiNetwork(nn.Module):
    """A base for models, which keeps their number of axes as `D`."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D
