"""Pooling."""

from functools import partial
from typing import Any

from torch import Tensor

from .._ops.library import ops
from ..sparse.global_pool import global_pool
from ..sparse.level import Map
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
        super().__init__(ndim, window, subm, indice_key, algo, record_voxel_count, name)

    def _pool(self, features: Tensor, used: Map) -> Tensor:
        raise NotImplementedError

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """The pooled tensor, with the same channels.

        Args:
            input: With as many axes as the layer.

        Raises:
            ValueError: A shape does not fit, or the `indice_key` is in use.
        """
        try:
            return self._over_map(input, partial(self._pool, self._features_of(input)), planned=False)
        except (ValueError, TypeError) as error:
            raise self._named(error) from None


class SparseMaxPool(_Pool):
    """As in spconv, the maximum starts from 0, and every input that equals it gets its gradient.

    `kernels_torch.sparse_max_pool` gives the true one.

    Args:
        ndim: One to three axes.
        subm: Keeps the rows and their order.
        kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name: As in `SparseMaxPool3d`.
    """

    def _pool(self, features: Tensor, used: Map) -> Tensor:
        largest: Tensor = ops.sparse_pool.default(features, *used._arguments, False, True)[0]
        # A maximum of exactly 0 keeps its gradient, which clamp's does not in every PyTorch.
        return largest.masked_fill(largest < 0, 0) if largest.requires_grad else largest.clamp_min(0)


class SparseAvgPool(_Pool):
    """The mean of the cells that hold a row.

    Args:
        ndim: One to three axes.
        subm: Keeps the rows and their order.
        kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name: As in `SparseAvgPool3d`.
    """

    def _pool(self, features: Tensor, used: Map) -> Tensor:
        return sparse_avg_pool(features, used)


class _Strided(_Pool):
    """The arguments of the layers with a fixed number of axes."""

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
        """Args:
            kernel_size, stride, padding, dilation: As in PyTorch, for all axes or for each.
            indice_key: Names the layer's map, for an inverse layer or for other submanifold ones.
            algo: Without effect.
            options: `record_voxel_count` and `name`, as in `conv.SparseConvolution`.

        Raises:
            ValueError: A size is out of range.
        """
        super().__init__(self._axes, kernel_size, stride, padding, dilation, indice_key, algo=algo, **options)


class SparseMaxPool1d(_Strided, SparseMaxPool, axes=1):
    """Max pooling on one axis. As in spconv it starts from 0, and every tie gets the gradient."""


class SparseMaxPool2d(_Strided, SparseMaxPool, axes=2):
    """Max pooling on two axes. As in spconv it starts from 0, and every tie gets the gradient."""


class SparseMaxPool3d(_Strided, SparseMaxPool, axes=3):
    """Max pooling on three axes. As in spconv it starts from 0, and every tie gets the gradient."""


class SparseMaxPool4d(_Strided, SparseMaxPool, axes=4):
    """It can be imported, but four axes are not supported: constructing it raises NotImplementedError."""


class SparseAvgPool1d(_Strided, SparseAvgPool, axes=1):
    """The mean of the cells that hold a row, on one axis."""


class SparseAvgPool2d(_Strided, SparseAvgPool, axes=2):
    """The mean of the cells that hold a row, on two axes."""


class SparseAvgPool3d(_Strided, SparseAvgPool, axes=3):
    """The mean of the cells that hold a row, on three axes."""


class SparseGlobalMaxPool(SparseModule):
    """The true maximum of each batch.

    Args:
        name: Shown in errors.
    """

    def forward(self, input: SparseConvTensor) -> Tensor:
        """A dense [batches, channels]. A batch without rows gets 0. The first of equal values gets the gradient.

        Args:
            input: Any sparse tensor.

        Raises:
            ValueError: A row is outside the `batch_size` or the `spatial_shape`.
        """
        return global_pool(input.features, input.indices, input.batch_size, input.spatial_shape, False)


class SparseGlobalAvgPool(SparseModule):
    """The mean of each batch, with the same bits on every run.

    Args:
        name: Shown in errors.
    """

    def forward(self, input: SparseConvTensor) -> Tensor:
        """A dense [batches, channels]. A batch without rows gets 0.

        Args:
            input: Any sparse tensor.

        Raises:
            ValueError: A row is outside the `batch_size` or the `spatial_shape`.
        """
        return global_pool(input.features, input.indices, input.batch_size, input.spatial_shape, True)
