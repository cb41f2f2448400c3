"""Pooling."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._ops.library import ops
from ..sparse.maps import submanifold_map
from ..sparse.pool import sparse_avg_pool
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
        def pool(neighbors: Tensor) -> Tensor:
            if self.subm:
                neighbors = submanifold_map(neighbors, self.kernel_size, self.dilation, share_repeats=True)
            return self._pool(features, neighbors)

        try:
            features = self._features_of(input)
            return self._over_map(input, pool)
        except (ValueError, TypeError) as error:
            raise self._named(error) from None


class SparseMaxPool(_Pool):
    """As in spconv, the maximum starts from 0, and every input that equals it gets its gradient.

    `kernels_torch.sparse_max_pool` gives the true one.
    """

    def _pool(self, features: Tensor, neighbors: Tensor) -> Tensor:
        largest: Tensor = ops.sparse_pool(features, neighbors, False, True)[0]
        return largest.clamp_min(0)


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


def _batches_of(input: SparseConvTensor) -> Tensor:
    """Each row's batch. A row outside the batch_size or the spatial_shape is refused."""
    batches: Tensor = ops.batches_of(input.indices, input.batch_size, input.spatial_shape)
    if batches.shape[0] != input.features.shape[0]:
        raise ValueError(f"features has {input.features.shape[0]} rows, but indices has {batches.shape[0]}")
    return batches


class SparseGlobalMaxPool(SparseModule):
    """The true maximum of each batch, as a dense [batches, channels]. A batch without rows gets 0."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        """As in spconv, the first of equal values gets the gradient."""
        features, values, rows = input.features, input.features.detach(), input.features.shape[0]
        batches, shape = _batches_of(input)[:, None].expand_as(values), (input.batch_size, values.shape[1])
        largest = values.new_zeros(shape).scatter_reduce(0, batches, values, "amax", include_self=False)
        wins = (values == largest.gather(0, batches)) | values.isnan()
        candidates = torch.arange(rows, device=values.device)[:, None].where(wins, rows)
        winners = batches.new_full(shape, rows).scatter_reduce(0, batches, candidates, "amin")
        return nn.functional.pad(features, (0, 0, 0, 1)).gather(0, winners)


class SparseGlobalAvgPool(SparseModule):
    """The mean of each batch, as a dense [batches, channels]. A batch without rows gets 0."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        """Sums over sorted rows have the same bits on every run, unlike atomic ones."""
        features = input.features
        batches, order = _batches_of(input).sort(stable=True)
        offsets = torch.searchsorted(batches, torch.arange(input.batch_size + 1, device=batches.device))
        rows = features[order].to(torch.promote_types(features.dtype, torch.float32))
        sums = torch.segment_reduce(rows, "sum", offsets=offsets, unsafe=True)
        return (sums / offsets.diff().clamp_min(1)[:, None]).to(features.dtype)
