"""The sparse tensor."""

from collections.abc import Iterable
from enum import Enum
from math import prod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx
from torch.compiler import is_dynamo_compiling

from ..sparse.dense import sparse_to_dense
from ._maps import Indices


class ConvAlgo(Enum):
    """Accepted and ignored: the library picks each layer's kernel."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


if TYPE_CHECKING:
    _Property = property
else:

    class _Property(property):
        """torch.compile skips the setter of a plain property, but follows a `__set__` that is written in Python."""

        def __set__(self, instance: object, value: object) -> None:
            self.fset(instance, value)


def _may_leave_a_checkpoint() -> None:
    """torch.compile finds no tensor inside an object that a checkpoint returns. After this, it keeps them all."""
    torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(lambda: None)


class SparseConvTensor:
    """`features` is [rows, channels], and `indices` is integer rows of a batch and a cell of `spatial_shape`.

    `grid`, `voxel_num` and the arguments after `indice_dict` have no effect.
    """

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
        self.spatial_shape = [size if isinstance(size, int) else int(size) for size in sizes]
        if features.dim() != 2:
            raise ValueError(f"SparseConvTensor: features must be [rows, channels], but is {list(features.shape)}")
        if indices.dim() != 2 or indices.shape[1] != len(self.spatial_shape) + 1:
            raise ValueError(
                f"SparseConvTensor: indices must be [rows, {len(self.spatial_shape) + 1}] for the spatial_shape "
                f"{self.spatial_shape}, but is {list(indices.shape)}"
            )
        if is_dynamo_compiling():
            _may_leave_a_checkpoint()
        self.features = features
        self._indices = Indices(indices, shown=True)
        self.batch_size = batch_size if isinstance(batch_size, int) else int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid = grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo
        self.thrust_allocator = self._timer = self.int8_scale = None

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with other features, which shares the indices and `indice_dict` of this one."""
        if is_dynamo_compiling():
            _may_leave_a_checkpoint()
        new = object.__new__(SparseConvTensor)
        new.features = feature
        new._indices = self._indices
        new.spatial_shape = list(self.spatial_shape)
        new.batch_size = self.batch_size
        new.indice_dict = self.indice_dict
        new.grid = self.grid
        new.voxel_num = self.voxel_num
        new.benchmark = self.benchmark
        new.benchmark_record = self.benchmark_record
        new.force_algo = self.force_algo
        new.thrust_allocator = self.thrust_allocator
        new._timer = self._timer
        new.int8_scale = self.int8_scale
        return new

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self.features)

    @_Property
    def _features(self) -> Tensor:
        """spconv's `features` cannot be assigned, so its users assign this."""
        return self.features

    @_features.setter
    def _features(self, value: Tensor) -> None:
        self.features = value

    @_Property
    def indices(self) -> Tensor:
        return self._indices.show()

    @indices.setter
    def indices(self, value: Tensor) -> None:
        self._indices = Indices(value, shown=True)

    @property
    def spatial_size(self) -> int:
        return prod(self.spatial_shape)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of `x`, which is [batches, *spatial_shape, channels], that are not all zero."""
        indices = x.ne(0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int().contiguous(), x.shape[1:-1], x.shape[0])

    def dense(self, channels_first: bool = True) -> Tensor:
        """Contiguous [batches, channels, *spatial_shape], or with the channels last. A row outside is an error."""
        features = self.features
        # The kernel copies bits, so labels can pass through it as doubles.
        bits = features if features.is_floating_point() else features.long().contiguous().view(torch.float64)
        level = getattr(self.indice_dict, "level", None)
        # The level's own copy tells the gradient that no rows repeat.
        indices = level.coords if level is not None and level.is_surely_of(self._indices) else self.indices
        indices = indices.to(features.device)
        dense = sparse_to_dense(bits, indices, self.batch_size, self.spatial_shape, channels_last=not channels_first)
        dense = dense if channels_first else dense.movedim(1, -1)
        return dense if features.is_floating_point() else dense.view(torch.int64).to(features.dtype)

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, without the maps of the others."""
        new = self.replace_feature(self.features[valid_indices])
        new.indices, new.indice_dict = self.indices[valid_indices], {}
        return new

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        return self.replace_feature(self.features + _features_of(other))

    __radd__ = __add__

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        self.features += _features_of(other)
        return self

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


def _features_of(value: SparseConvTensor | Tensor) -> Tensor:
    return value.features if isinstance(value, SparseConvTensor) else value
