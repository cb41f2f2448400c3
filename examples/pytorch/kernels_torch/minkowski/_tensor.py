"""Features on voxels, and features on points."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional

from .._versions import may_leave_a_checkpoint
from ..sparse.dense import sparse_to_dense
from ..sparse.grouping import Segments, gather_rows, point_map, reduce_segments, scatter_rows, segments_of
from ..sparse.lattice import Lattice, Taps, distinct, over
from ._base import Operation, Rows, merged
from ._enums import SparseTensorQuantizationMode as Mode
from ._kernel import Sizes, per_axis
from ._manager import CoordinateManager, CoordinateMapKey, batches_of, whole_cells


class SparseTensor(Rows):
    """Features on distinct voxels. Rows keep their order, and of those that share a coordinate, one stays."""

    _merge: tuple[Tensor, Tensor]  # of one that was made from coordinates

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Sizes = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key = coordinate_map_key
        coordinates = self._begin(features, coordinates, key, coordinate_manager, quantization_mode, device)
        if coordinates is not None:
            stride = per_axis("tensor_stride", tensor_stride, self._manager.D)
            key, kept_rows, row_voxels = self._manager._insert(coordinates, stride)
            self._F, self._merge = merged(self._F, quantization_mode, kept_rows, row_voxels), (kept_rows, row_voxels)
        assert key is not None
        self.coordinate_map_key, self._voxels = key, self._manager._voxels(key)
        if self._F.shape[0] != (rows := self._voxels.cells.shape[0]):
            raise ValueError(f"SparseTensor: features must have the {rows} rows of the {key}, but has {len(self._F)}")
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _with(self, features: Tensor, key: CoordinateMapKey | None = None) -> "SparseTensor":
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        new = object.__new__(SparseTensor)
        new._F, new._C, new._manager = features, None, self._manager
        new.quantization_mode = Mode.RANDOM_SUBSAMPLE
        if key is None or key is self.coordinate_map_key:
            new.coordinate_map_key, new._voxels = self.coordinate_map_key, self._voxels
        else:
            new.coordinate_map_key, new._voxels = key, self._manager._voxels(key)
        return new

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self.coordinate_map_key

    @property
    def coordinates(self) -> Tensor:
        if self._C is None:
            self._C = self._voxels.coords()
        return self._C

    @property
    def unique_index(self) -> Tensor:
        return self._merge[0][:, 0].long()

    @property
    def inverse_mapping(self) -> Tensor:
        return self._merge[1][:, 0].long()

    @property
    def _batchwise_row_indices(self) -> list[Tensor]:
        origin = self._manager._voxels(self._manager.origin()).level
        return self._voxels.keep(("rows", origin), lambda: self._manager.origin_map(self.coordinate_map_key)[1])

    def _samples(self) -> Segments:
        origin = self._manager._voxels(self._manager.origin()).level
        return self._voxels.keep(("samples", origin), lambda: self._manager._samples(self._voxels.cells[:, 0]))

    def _combine(self, other: Any, operation: Operation) -> "SparseTensor":
        """On different voxels, a row that only this has stays as it is, and one that only the other has meets 0."""
        if not isinstance(other, Rows):
            return super()._combine(other, operation)
        if self._has_key_of(other):
            return self._with(operation(self._F, other._F))
        if operation is operator.add:
            return union([self, other])
        key, row_voxels = self._manager._union([self.coordinate_map_key, other.coordinate_key])
        places = row_voxels[len(self._F) :].long()
        own = functional.pad(self._F, (0, 0, 0, self._manager.size(key) - len(self._F)))
        return self._with(own.index_copy(0, places, operation(own[places], other._F).to(own.dtype)), key)

    def _corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The map and the weights from these voxels to points whose first column is the batch."""
        self._manager._require_columns(points)
        stride, voxels = self.coordinate_map_key._value()[0], self._voxels
        if voxels.unit == stride:
            return point_map(voxels.cells, points[:, 1:], batches_of(points), stride)
        steps = voxels.cells.new_tensor((1, *over(stride, voxels.unit)))
        off_the_lattice = voxels.cells.remainder(steps).ne(0).any(1, keepdim=True)
        cells = (voxels.cells // steps).masked_fill(off_the_lattice, -(2**31))
        return point_map(cells, points[:, 1:], batches_of(points), stride)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Multilinear interpolation. A corner without a voxel counts as 0."""
        return gather_rows(self._F, *self._corners(query_coordinates))

    def interpolate(self, X: "TensorField") -> "TensorField":
        return X._with(self.features_at_coordinates(X.coordinates))

    def slice(self, X: "TensorField | SparseTensor") -> "TensorField":
        """Gives each point of a field, or each row that a sparse tensor was made from, the features of its voxel."""
        if X._manager is not self._manager:
            raise ValueError("slice: the tensors must share one coordinate manager")
        if isinstance(X, TensorField):
            return X._with(self._at_rows(X._rows_in(self.coordinate_map_key)))
        self._features_of(X)
        rows = X._merge[1][:, 0]
        return TensorField(self._at_rows(rows), self.coordinates[rows], coordinate_manager=self._manager)

    def _at_rows(self, rows: Tensor) -> Tensor:
        return gather_rows(self._F, rows[:, None]) if self._F.is_floating_point() else self._F[rows]

    def cat_slice(self, X: "TensorField") -> "TensorField":
        """`slice`, followed by the field's own features."""
        return X._with(torch.cat([self.slice(X)._F, X._F], 1))

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[batches, channels, *grid]; `min_coordinate`, or else the lowest on each axis; and the tensor stride."""
        stride, cells = torch.tensor(self.tensor_stride, dtype=torch.int32), self.coordinates
        if len(cells) == 0 and shape is None:
            raise ValueError("dense: a tensor without rows needs a shape")
        steps, lowest = stride.to(cells.device).clamp(min=1), cells.new_zeros(self._manager.D)
        if min_coordinate is not None:
            lowest = torch.as_tensor(min_coordinate).to(cells).reshape(1, -1)
            cells = torch.cat([cells[:, :1], cells[:, 1:] - lowest], 1)
        elif len(cells):
            lowest = cells[:, 1:].amin(0, keepdim=True)
            if lowest.lt(0).any():
                raise ValueError(f"dense: negative coordinates need a min_coordinate, such as {lowest[0].tolist()}")
        if lowest.remainder(steps).any():
            raise ValueError(f"dense: the lowest coordinate must be a multiple of the tensor stride {stride.tolist()}")
        if contract_stride:
            cells = torch.cat([cells[:, :1], cells[:, 1:] // steps], 1)
        sizes = (cells.amax(0) + 1).clamp(min=0).tolist() if shape is None else [shape[0], *shape[2:]]
        return sparse_to_dense(self._F, cells, sizes[0], sizes[1:]), lowest, stride


def union(parts: list[Any]) -> SparseTensor:
    """The sum over the union of their voxels."""
    first: SparseTensor = parts[0]
    for other in parts[1:]:
        first._has_key_of(other)
    key, row_voxels = first._manager._union([part.coordinate_map_key for part in parts])
    segments = segments_of(row_voxels, first._manager.size(key))
    return first._with(reduce_segments(torch.cat([part._F for part in parts]), segments, "sum"), key)


class TensorField(Rows):
    """Features on points, whose coordinates are floats with the batch first."""

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Sizes = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key = coordinate_field_map_key
        self._C = self._begin(features, coordinates, key, coordinate_manager, quantization_mode, device)
        if self._C is not None:
            key = self._manager.insert_field(self._C, tensor_stride)
        assert key is not None
        self.coordinate_field_map_key = key
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _with(self, features: Tensor) -> "TensorField":
        return TensorField(features, None, 1, self.coordinate_field_map_key, self._manager, self.quantization_mode)

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self.coordinate_field_map_key

    @property
    def coordinates(self) -> Tensor:
        if self._C is None:
            self._C = self._manager.get_coordinate_field(self.coordinate_field_map_key)
        return self._C

    @property
    def _points(self) -> Tensor:
        return self._manager._fields[self.coordinate_field_map_key._value()]

    @property
    def _batchwise_row_indices(self) -> list[Tensor]:
        return self._manager.origin_field_map(self.coordinate_field_map_key)[1]

    def _samples(self) -> Segments:
        return self._manager._samples(batches_of(self._points))

    def _cells(self) -> Tensor:
        return whole_cells(torch.cat([self._points[:, :1].round(), self._points[:, 1:]], 1))

    def _rows_in(self, key: CoordinateMapKey) -> Tensor:
        known, pair = self._manager._field_rows, (self.coordinate_field_map_key._value(), key._value())
        if pair not in known:
            known[pair] = self._manager._rows_at(key, self._cells())
        return known[pair]

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """The row of each point's voxel in that set."""
        return self._rows_in(sparse_tensor_map_key).long()

    def sparse(
        self,
        tensor_stride: Sizes = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """The voxels that hold the points, with their features merged: averaged, unless a mode says otherwise."""
        mode, manager = quantization_mode or self.quantization_mode, self._manager
        if coordinate_map_key is not None:
            raise NotImplementedError("TensorField.sparse does not support a coordinate_map_key")
        stride = per_axis("tensor_stride", tensor_stride, manager.D)
        level, kept_rows, row_voxels = distinct(self._cells(), stride)
        key = manager._add(Lattice(level, stride), stride, is_given=True)
        manager._field_rows[self.coordinate_field_map_key._value(), key._value()] = row_voxels[:, 0]
        return SparseTensor(merged(self._F, mode, kept_rows, row_voxels), None, 1, key, manager)

    def splat(self) -> SparseTensor:
        """Spreads each point's features over the corners of its cell, with multilinear weights."""
        ones, manager = (1,) * self._manager.D, self._manager
        cells = Lattice(distinct(self._cells(), ones)[0], ones)
        corners = cells.reached(Taps((2,) * manager.D, (0,) * manager.D, ones))
        key = manager._add(corners, ones, is_given=True)
        neighbors, weights = point_map(corners.cells, self._points[:, 1:], batches_of(self._points), ones)
        return SparseTensor(scatter_rows(self._F, neighbors, weights, corners.cells.shape[0]), None, 1, key, manager)
