"""Pooling over a window or over a sample, and broadcasting a sample's row."""

import torch
from torch import Tensor

from ..sparse.grouping import broadcast_segments, gather_rows, reduce_segments, segments_of
from ..sparse.level import Map
from ..sparse.maps import lookup_coordinates
from ..sparse.pool import sparse_avg_pool, sparse_max_pool
from ._base import Rows
from ._enums import PoolingMode
from ._kernel import KernelGenerator, Sizes
from ._tensor import SparseTensor
from ._window import Coordinates, MinkowskiModuleBase, WindowLayer


class _Pooling(WindowLayer):
    def __init__(
        self,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension), False)

    def forward(self, input: SparseTensor, coordinates: Coordinates = None) -> SparseTensor:
        self._require_input(input)
        expands = self.is_transpose and self.kernel_generator.expand_coordinates
        key, made = self._find(input, coordinates, expands, True)
        return input._with(self._reduce(input, made, coordinates), key)

    def _reduce(self, input: SparseTensor, made: Map | Tensor, coordinates: Coordinates) -> Tensor:
        return gather_rows(input._F, _neighbors_of(made))


def _neighbors_of(made: Map | Tensor) -> Tensor:
    return made if isinstance(made, Tensor) else made.neighbors


class MinkowskiSumPooling(_Pooling):
    """The sum over a window. If the kernel equals the stride, each input goes to the voxel that holds it."""


class MinkowskiAvgPooling(_Pooling):
    """The mean of the inputs that a window has."""

    def _reduce(self, input: SparseTensor, made: Map | Tensor, coordinates: Coordinates) -> Tensor:
        return sparse_avg_pool(input._F, made)


class MinkowskiMaxPooling(_Pooling):
    """The maximum over a window. One that has no input gives the lowest number of the type."""

    def _reduce(self, input: SparseTensor, made: Map | Tensor, coordinates: Coordinates) -> Tensor:
        largest = sparse_max_pool(input._F, made)
        if coordinates is None and self._covers_its_cells(input):
            return largest
        return largest.masked_fill(_neighbors_of(made).lt(0).all(1, keepdim=True), torch.finfo(largest.dtype).min)

    def _covers_its_cells(self, input: SparseTensor) -> bool:
        """Whether each output's window has the input that made it."""
        window, (stride, name) = self.kernel_generator, input.coordinate_map_key._value()
        if max(window.kernel_stride) == 1:
            return True
        kernel, before, _ = window._taps(stride)
        reaches = all(k - b >= s for k, b, s in zip(kernel, before, window.kernel_stride, strict=True))
        is_whole = window.kernel_size == window.kernel_stride or (
            reaches and max(window.kernel_dilation) == 1 and not window._is_cross
        )
        is_derived = name == "" and len(input._manager._given) == 1
        return is_whole and is_derived and input._voxels.unit == stride


class MinkowskiPoolingTranspose(_Pooling):
    """Each finer voxel gets the sum of the inputs that reach it. Its outputs are a transposed convolution's."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.is_transpose = True
        if kernel_generator is None:
            self.kernel_generator.expand_coordinates = expand_coordinates


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A row for each batch, in ascending order, at (batch, 0, ...) and with the tensor stride 0."""

    _mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = self._mode if mode is None else PoolingMode(mode)

    def forward(self, input: Rows, coordinates: None = None) -> SparseTensor:
        if coordinates is not None:
            raise NotImplementedError("global pooling does not support coordinates")
        pooled = reduce_segments(input._F, input._samples(), ("sum", "average", "max")[self.pooling_mode.value % 3])
        return SparseTensor(pooled, None, 1, input._manager.origin(), input._manager)


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """The sum of each batch's rows."""

    _mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """The mean of each batch's rows."""


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """The maximum of each batch's rows."""

    _mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each row of `input` the row of its batch in `input_glob`."""

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        manager, pooled = input._manager, input_glob._voxels
        if pooled is manager._voxels(manager.origin()):
            samples = input._samples()
        else:
            rows = lookup_coordinates(pooled.cells[:, :1].expand(-1, 2), input._voxels.cells[:, :1].expand(-1, 2))
            if pooled.cells[:, 1:].any() or rows.lt(0).any():
                raise ValueError(
                    f"{type(self).__name__}: input_glob must be pooled, with a row for each batch of input"
                )
            samples = segments_of(rows, len(pooled.cells))
        return input._with(self._combine(input._F, broadcast_segments(input_glob._F, samples)))

    def _combine(self, own: Tensor, of_batch: Tensor) -> Tensor:
        return of_batch


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    """Adds that row."""

    def _combine(self, own: Tensor, of_batch: Tensor) -> Tensor:
        return own + of_batch


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    """Multiplies by that row."""

    def _combine(self, own: Tensor, of_batch: Tensor) -> Tensor:
        return own * of_batch


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Appends that row."""

    def _combine(self, own: Tensor, of_batch: Tensor) -> Tensor:
        return torch.cat([own, of_batch], 1)
