"""What sparse tensors and fields share."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._versions import may_leave_a_checkpoint
from ..sparse.grouping import Segments, gather_rows, reduce_segments, segments_of
from ._enums import SparseTensorQuantizationMode as Mode
from ._manager import CoordinateManager, CoordinateMapKey, manager_for

Own = TypeVar("Own", bound="Rows")
Operation = Callable[[Any, Any], Any]

_REDUCTIONS = {Mode.UNWEIGHTED_AVERAGE: "average", Mode.UNWEIGHTED_SUM: "sum", Mode.MAX_POOL: "max"}


def merged(features: Tensor, mode: Mode, kept_rows: Tensor, row_voxels: Tensor) -> Tensor:
    """One row for each voxel. The last two are as `distinct` gives them."""
    if not is_dynamo_compiling() and kept_rows.shape[0] == features.shape[0]:
        return features
    if mode in _REDUCTIONS:
        return reduce_segments(features, segments_of(row_voxels[:, 0], kept_rows.shape[0]), _REDUCTIONS[mode])
    if mode != Mode.RANDOM_SUBSAMPLE and kept_rows.shape[0] != features.shape[0]:
        raise ValueError(f"with {mode}, no two rows may share a coordinate")
    return gather_rows(features, kept_rows) if features.is_floating_point() else features[kept_rows[:, 0]]


class Rows(ABC):
    _F: Tensor
    _C: Tensor | None
    _manager: CoordinateManager
    quantization_mode: Mode

    def _begin(
        self,
        features: Tensor,
        coordinates: Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        mode: Mode,
        device: Any,
    ) -> Tensor | None:
        """Returns the coordinates, on the features' device."""
        name = type(self).__name__
        if not isinstance(features, Tensor) or not isinstance(coordinates, Tensor | None):
            raise TypeError(f"{name}: features and coordinates must be tensors")
        if features.dim() != 2:
            raise ValueError(f"{name}: features must be [rows, channels], but is {list(features.shape)}")
        if (coordinates is None) == (key is None) or (key is not None and manager is None):
            raise ValueError(f"{name}: give either coordinates, or a key and its coordinate_manager")
        if device is not None:
            features, coordinates = features.to(device), None if coordinates is None else coordinates.to(device)
        if coordinates is not None:
            if coordinates.dim() != 2 or coordinates.shape[0] != features.shape[0]:
                rows = features.shape[0]
                raise ValueError(f"{name}: coordinates must be [{rows}, 1 + axes], but is {list(coordinates.shape)}")
            if coordinates.device != features.device:
                raise ValueError(f"{name}: coordinates must be on {features.device}, but is on {coordinates.device}")
            manager = manager or manager_for(operator.index(coordinates.shape[1] - 1))
        assert manager is not None
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        self._F, self._C, self._manager, self.quantization_mode = features, None, manager, mode
        return coordinates

    @abstractmethod
    def _with(self: Own, features: Tensor) -> Own:
        """Other features on the same coordinates."""

    @abstractmethod
    def _samples(self) -> Segments:
        """A segment for each row of the manager's origin."""

    @property
    @abstractmethod
    def coordinate_key(self) -> CoordinateMapKey: ...

    @property
    @abstractmethod
    def coordinates(self) -> Tensor: ...

    @property
    @abstractmethod
    def _batchwise_row_indices(self) -> list[Tensor]: ...

    C = property(lambda self: self.coordinates)
    F = features = property(lambda self: self._F)
    D = dimension = _D = property(lambda self: self._manager.D)
    coordinate_manager = property(lambda self: self._manager)
    tensor_stride = property(lambda self: self.coordinate_key.get_tensor_stride())
    shape = property(lambda self: self._F.shape)
    device = property(lambda self: self._F.device)
    dtype = property(lambda self: self._F.dtype)
    requires_grad = property(lambda self: self._F.requires_grad)
    decomposition_permutations = _sorted_batchwise_row_indices = property(lambda self: self._batchwise_row_indices)

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.coordinates[rows, 1:] for rows in self._batchwise_row_indices]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self._batchwise_row_indices]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.coordinates[self._batchwise_row_indices[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self._batchwise_row_indices[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def __len__(self) -> int:
        return self._F.shape[0]

    def size(self) -> torch.Size:
        return self._F.size()

    def get_device(self) -> int:
        return self._F.get_device()

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self._F.requires_grad_(requires_grad)

    def _become(self: Own, features: Tensor) -> Own:
        """As in MinkowskiEngine, the calls that use this change the object itself."""
        self._F = features
        return self

    def detach(self: Own) -> Own:
        return self._become(self._F.detach())

    def double(self: Own) -> Own:
        return self._become(self._F.double())

    def float(self: Own) -> Own:
        return self._become(self._F.float())

    def half(self: Own) -> Own:
        return self._become(self._F.half())

    def bfloat16(self: Own) -> Own:
        return self._become(self._F.bfloat16())

    def _has_key_of(self, other: Any) -> bool:
        if not isinstance(other, Rows) or hasattr(other, "coordinate_map_key") != hasattr(self, "coordinate_map_key"):
            raise TypeError(f"the other operand must be a {type(self).__name__}, but is {type(other).__name__}")
        if other._manager is not self._manager:
            raise ValueError("the tensors must share one coordinate manager: pass coordinate_manager to the later one")
        return self.coordinate_key._value() == other.coordinate_key._value()

    def _features_of(self, other: Any) -> Tensor:
        if not self._has_key_of(other):
            raise ValueError(
                f"the tensors must have one key, but have {self.coordinate_key} and {other.coordinate_key}"
            )
        features: Tensor = other._F
        return features

    def _combine(self: Own, other: Any, operation: Operation) -> Own:
        return self._with(operation(self._F, self._features_of(other) if isinstance(other, Rows) else other))

    def __add__(self: Own, other: Any) -> Own:
        return self._combine(other, operator.add)

    def __sub__(self: Own, other: Any) -> Own:
        return self._combine(other, operator.sub)

    def __mul__(self: Own, other: Any) -> Own:
        return self._combine(other, operator.mul)

    def __truediv__(self: Own, other: Any) -> Own:
        return self._combine(other, operator.truediv)

    def __iadd__(self: Own, other: Any) -> Own:
        self._F += self._features_of(other)
        return self

    def __isub__(self: Own, other: Any) -> Own:
        self._F -= self._features_of(other)
        return self

    def __imul__(self: Own, other: Any) -> Own:
        self._F *= self._features_of(other)
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}(features={list(self._F.shape)}, {self.coordinate_key})"
