"""Pooling."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ..maps import submanifold_map
from ..pool import sparse_avg_pool, sparse_max_pool
from ._base import SparseModule
from ._window import Sizes, WindowLayer
from .core import ConvAlgo, SparseConvTensor


class _Pool(WindowLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes = 3,
        stride: Sizes | None = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(
            ndim, *window, subm=subm, indice_key=indice_key, algo=algo, record_voxel_count=record_voxel_count, name=name
        )

    def _pool(self, features: Tensor, neighbors: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._slide(input)

    def _slide(self, input: SparseConvTensor) -> SparseConvTensor:
        try:
            features = self._features_of(input)
            neighbors, out = self._map(input)
            if self.subm:
                neighbors = submanifold_map(neighbors, self.kernel_size, self.dilation, share_repeats=True)
            out._features = self._pool(features, neighbors)
        except (ValueError, TypeError) as error:
            raise self._named(error) from None
        return out


class SparseMaxPool(_Pool):
    """As in spconv, the maximum starts from 0. `kernels_torch.sparse_max_pool` gives the true one."""

    def _pool(self, features: Tensor, neighbors: Tensor) -> Tensor:
        return sparse_max_pool(features, neighbors).clamp_min(0)


class SparseAvgPool(_Pool):
    """The mean of the cells that hold a row."""

    def _pool(self, features: Tensor, neighbors: Tensor) -> Tensor:
        return sparse_avg_pool(features, neighbors)


class _Strided(_Pool):
    """The arguments of the layers with a fixed number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        **options: Any,
    ) -> None:
        super().__init__(self._axes, kernel_size, stride, padding, dilation, indice_key, algo=algo, **options)


class SparseMaxPool1d(_Strided, SparseMaxPool):
    _axes = 1


class SparseMaxPool2d(_Strided, SparseMaxPool):
    _axes = 2


class SparseMaxPool3d(_Strided, SparseMaxPool):
    _axes = 3


class SparseMaxPool4d(_Strided, SparseMaxPool):
    _axes = 4


class SparseAvgPool1d(_Strided, SparseAvgPool):
    _axes = 1


class SparseAvgPool2d(_Strided, SparseAvgPool):
    _axes = 2


class SparseAvgPool3d(_Strided, SparseAvgPool):
    _axes = 3


class SparseGlobalMaxPool(SparseModule):
    """The true maximum of each batch, as a dense [batches, channels]. A batch without rows gets 0."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        features = input.features
        batches = input.indices[:, :1].long().expand_as(features)
        zeros = features.new_zeros(input.batch_size, features.shape[1])
        return zeros.scatter_reduce(0, batches, features, "amax", include_self=False)


class SparseGlobalAvgPool(SparseModule):
    """The mean of each batch, as a dense [batches, channels]. A batch without rows gets 0."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        """Sums over sorted rows have the same bits on every run, unlike atomic ones."""
        features = input.features
        batches, order = input.indices[:, 0].long().sort(stable=True)
        offsets = torch.searchsorted(batches, torch.arange(input.batch_size + 1, device=batches.device))
        rows = features[order].to(torch.promote_types(features.dtype, torch.float32))
        sums = torch.segment_reduce(rows, "sum", offsets=offsets, unsafe=True)
        return (sums / offsets.diff().clamp_min(1)[:, None]).to(features.dtype)
