"""The sparse tensor."""

from collections.abc import Iterable, Iterator
from enum import Enum
from math import prod
from typing import Any

import torch
from torch import Tensor, fx
from torch.compiler import is_dynamo_compiling

from .._ops.library import ops
from .._properties import Property, WithProperties
from .._versions import may_leave_a_checkpoint
from ..sparse.level import Level


class ConvAlgo(Enum):
    """Accepted and ignored: the library picks each layer's kernel."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def _size(value: Any) -> int:
    """A tracer's symbol stays one."""
    return value if isinstance(value, (int, torch.SymInt)) else int(value)  # type: ignore[return-value]


class _Members:
    """The names of an object's attributes, in a form that torch.compile can search."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __contains__(self, name: str) -> bool:
        return hasattr(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(object.__dir__(self.owner))


class SparseConvTensor(WithProperties):
    """Features at the occupied cells of a batch of grids.

    `+` adds the features of a tensor with the same rows. `features` and `indices` may be assigned.

    Args:
        features: [rows, channels].
        indices: Integers of [rows, 1 + axes]: a batch, and a cell.
        spatial_shape: The cells on each axis.
        batch_size: The number of batches.
        indice_dict: The maps of earlier layers, by their `indice_key`.
        grid, voxel_num, benchmark, permanent_thrust_allocator, enable_timer, force_algo: Without effect.

    Raises:
        ValueError: `features` or `indices` has another shape.
    """

    thrust_allocator = _timer = int8_scale = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Under torch.fx, making a tensor is one node of the graph."""
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, fx.Proxy):
                return argument.tracer.create_proxy("call_function", cls, args, kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[Any],
        batch_size: int | Tensor,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        sizes = spatial_shape.tolist() if isinstance(spatial_shape, Tensor) else spatial_shape
        self.spatial_shape = [_size(size) for size in sizes]
        if features.dim() != 2:
            raise ValueError(f"SparseConvTensor: features must be [rows, channels], but is {list(features.shape)}")
        if indices.dim() != 2 or indices.shape[1] != len(self.spatial_shape) + 1:
            raise ValueError(
                f"SparseConvTensor: indices must be [rows, {len(self.spatial_shape) + 1}] for the spatial_shape "
                f"{self.spatial_shape}, but is {list(indices.shape)}"
            )
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        self.features = features
        self._indices = indices
        self._level: Level | None = None  # that gave `_indices`, and must know if a user's code gets them
        self.batch_size = _size(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid = grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with other features, which shares the indices and the maps of this one.

        Args:
            feature: [rows, any channels].
        """
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        new = object.__new__(SparseConvTensor)
        new.features = feature
        new._indices, new._level = self._indices, self._level
        new.spatial_shape = list(self.spatial_shape)
        new.batch_size = self.batch_size
        new.indice_dict = self.indice_dict
        new.grid = self.grid
        new.voxel_num = self.voxel_num
        new.benchmark = self.benchmark
        new.benchmark_record = self.benchmark_record
        new.force_algo = self.force_algo
        return new

    def shadow_copy(self) -> "SparseConvTensor":
        """Another object with the same features, indices and maps."""
        return self.replace_feature(self.features)

    @Property
    def _features(self) -> Tensor:
        """spconv's `features` cannot be assigned, so its users assign this."""
        return self.features

    @_features.setter
    def _features(self, value: Tensor) -> None:
        self.features = value

    @Property
    def indices(self) -> Tensor:
        """Integers of [rows, 1 + axes]."""
        return self._indices if self._level is None else self._level.coords

    @indices.setter
    def indices(self, value: Tensor) -> None:
        self._indices, self._level = value, None

    @property
    def spatial_size(self) -> int:
        """The cells of one batch."""
        return prod(self.spatial_shape)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells that are not all zero.

        Args:
            x: [batches, *spatial_shape, channels].
        """
        indices = x.ne(0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int().contiguous(), x.shape[1:-1], x.shape[0])

    def dense(self, channels_first: bool = True) -> Tensor:
        """A contiguous [batches, channels, *spatial_shape], with zeros in the empty cells.

        Args:
            channels_first: Without it, the result is [batches, *spatial_shape, channels].

        Raises:
            ValueError: A row is outside the `batch_size` or the `spatial_shape`.
        """
        features = self.features
        # The kernel copies bits, so labels can pass through it as doubles.
        bits = features if features.is_floating_point() else features.long().contiguous().view(torch.float64)
        level = self._level if self._level and self._level._is_surely_of(self._indices) else None
        indices = (level._held if level else self.indices).to(features.device)
        sizes = (self.batch_size, self.spatial_shape)
        dense: Tensor = ops.sparse_to_dense.default(bits, indices, *sizes, not channels_first, False, level is not None)
        dense = dense if channels_first else dense.movedim(1, -1)
        return dense if features.is_floating_point() else dense.view(torch.int64).to(features.dtype)

    def find_indice_pair(self, key: Any) -> Any:
        """What a layer has left under its key, with `indices`, `out_indices` and both spatial shapes; or None.

        Args:
            key: An `indice_key`.
        """
        return None if key is None else self.indice_dict.get(key)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, without any maps.

        Args:
            valid_indices: Numbers of rows, or a mask.
        """
        new = self.replace_feature(self.features[valid_indices])
        new.indices, new.indice_dict = self.indices[valid_indices], {}
        return new

    def minus(self) -> "SparseConvTensor":
        """The tensor with its features negated."""
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        return self.replace_feature(self.features + _features_of(other))

    __radd__ = __add__

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        self.features += _features_of(other)
        return self

    def __dir__(self) -> Iterable[str]:
        """Detectors ask this at every layer, and torch.compile cannot follow the built-in one."""
        return _Members(self) if is_dynamo_compiling() else super().__dir__()

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


def _features_of(value: SparseConvTensor | Tensor) -> Tensor:
    return value.features if isinstance(value, SparseConvTensor) else value
