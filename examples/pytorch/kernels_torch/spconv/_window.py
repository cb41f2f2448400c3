"""What convolutions and pooling share: a window, and finding or building its map."""

from collections.abc import Callable, Iterable
from inspect import getdoc
from operator import index
from typing import Any, ClassVar, SupportsIndex

import torch
from torch import Tensor

from .._versions import is_exporting, unless_known_false
from ..sparse.level import Level, Map, Operands, as_first_layer
from ._base import SparseModule
from ._keys import IndiceData, IndiceDict
from .core import ConvAlgo, SparseConvTensor
from .ops import get_conv_output_size, get_deconv_output_size

Sizes = SupportsIndex | Iterable[SupportsIndex]

_COUNT = "max_num_voxels_during_training"
_OTHER_ROWS = "its indice_key was made for other indices: rows have been moved or edited since"


def _is_empty(size: int) -> bool:
    """In an export, a size has no value yet. The network checks it."""
    return not unless_known_false(size >= 1) if is_exporting() else size < 1


def _allow_missing_count(module: SparseModule, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.setdefault(prefix + _COUNT, torch.zeros(1, dtype=torch.int32))


class WindowLayer(SparseModule):
    _axes: ClassVar[int]

    def __init_subclass__(cls, axes: int | None = None, **options: Any) -> None:
        """A class for a number of axes shows the arguments of its base."""
        super().__init_subclass__(**options)
        if axes is not None:
            cls._axes, cls.__doc__ = axes, f"{cls.__doc__}\n\n{getdoc(cls.__init__)}"

    def __init__(
        self,
        ndim: int,
        window: tuple[Sizes, Sizes, Sizes, Sizes],
        subm: bool,
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
        transposed: bool = False,
        inverse: bool = False,
        output_padding: Sizes = 0,
    ) -> None:
        super().__init__(name)
        if ndim not in (1, 2, 3):
            raise NotImplementedError(f"{type(self).__name__}: {ndim} dimensions are not supported, only one to three")
        self.ndim = ndim
        kernel_size, stride, padding, dilation = window
        self.kernel_size = self._per_axis("kernel_size", kernel_size, 1)
        self.stride = self._per_axis("stride", stride, 1)
        self.padding = self._per_axis("padding", padding, 0)
        self.dilation = self._per_axis("dilation", dilation, 1)
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.indice_key = indice_key
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        self.record_voxel_count = record_voxel_count
        if subm and any(size % 2 == 0 for size in self.kernel_size):
            raise ValueError(f"{type(self).__name__}: a submanifold kernel_size must be odd, but is {self.kernel_size}")
        if record_voxel_count and not subm and not inverse:
            self.register_buffer(_COUNT, torch.zeros(1, dtype=torch.int32))
            self.register_load_state_dict_pre_hook(_allow_missing_count)  # type: ignore[no-untyped-call]

    def _per_axis(self, name: str, value: Any, lowest: int) -> list[int]:
        listed = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        sizes = [index(size) for size in value] if listed else [index(value)] * self.ndim
        if len(sizes) != self.ndim or min(sizes) < lowest:
            raise ValueError(f"{type(self).__name__}: {name} must be {self.ndim} sizes from {lowest}, but is {value}")
        return sizes

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{window}, dilation={self.dilation}, indice_key={self.indice_key!r}"

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the most rows that the layer has made."""
        return self._buffers.get(_COUNT)

    def _named(self, error: ValueError | TypeError) -> Exception:
        """The error, as this layer's."""
        label = f"{self._sparse_unique_name or self.name or ''} {type(self).__name__}({self.extra_repr()})"
        return type(error)(f"{label.lstrip()}: {error}")

    def _features_of(self, input: SparseConvTensor, channels: int | None = None) -> Tensor:
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"the input must be a SparseConvTensor, but is {type(input).__name__}")
        if torch._C._get_tracing_state():
            raise ValueError("torch.jit.trace cannot follow a sparse layer; use torch.compile or kernels_torch.freeze")
        if len(shape := input.features.shape) != 2:
            raise ValueError(f"features must be [rows, channels], but is {list(shape)}")
        if channels is not None and shape[1] != channels:
            raise ValueError(f"features must have {channels} channels, but has {shape[1]}")
        if len(input.spatial_shape) != self.ndim:
            raise ValueError(f"the input must have {self.ndim} axes, but its spatial_shape is {input.spatial_shape}")
        return input.features

    def _out_shape(self, shape: list[int]) -> list[int]:
        window = (shape, self.kernel_size, self.stride, self.padding, self.dilation)
        sizes = (
            get_deconv_output_size(*window, self.output_padding) if self.transposed else get_conv_output_size(*window)
        )
        if any(_is_empty(size) for size in sizes):
            raise ValueError(f"the window does not fit the spatial_shape {shape}")
        return sizes

    def _over_map(
        self, input: SparseConvTensor, compute: Callable[[Map], Tensor], planned: bool, reader: Operands | None = None
    ) -> SparseConvTensor:
        """The output, whose features are `compute` of the map."""
        known, indices, shape = input.indice_dict, input._indices, input.spatial_shape
        if input.features.shape[0] != (rows := indices.shape[0]):
            raise ValueError(f"features has {input.features.shape[0]} rows, but indices has {rows}")
        data: IndiceData | None = None if (key := self.indice_key) is None else known.get(key)
        if data is not None:
            made, subm = data.map.out_level, self.subm
            # As in spconv, a submanifold key vouches for the edits that PyTorch does not count.
            surely = made._is_surely_of(indices, subm)
            same_window = subm and data.is_subm and data.ksize == self.kernel_size and data.dilation == self.dilation
            if surely and same_window and data.spatial_shape == shape:  # the short way, which most layers take
                out = input.replace_feature(compute(data.map))
                out.indice_dict = kept = IndiceDict(known)
                kept.level = made
                return out
            self._check_reuse(data, shape, rows)
            if surely:
                return self._output(input, data, compute)
            differ = made._compare(indices, _OTHER_ROWS)
            out = self._output(input, data, compute)
            if differ():
                raise ValueError(_OTHER_ROWS)
            return out

        if self.inverse:
            raise ValueError(f"no strided layer has left its indice_key in the input, whose keys are {list(known)}")
        level = known.level if isinstance(known, IndiceDict) else None
        sizes = (input.batch_size, shape)
        if level and level._keeps_maps() and level.is_of(indices) and (level.batches, level.grid) == sizes:
            differ = level._compare(indices, _OTHER_ROWS)
            out = self._output(input, self._build(level, shape, planned, reader), compute)
            if not differ():
                return out
        return self._output(
            input, self._build(Level(input.indices, input.batch_size, shape), shape, planned, reader), compute
        )

    def _output(self, input: SparseConvTensor, data: IndiceData, compute: Callable[[Map], Tensor]) -> SparseConvTensor:
        used = data.map.inverse() if self.inverse else data.map
        out = input.replace_feature(compute(used))
        out.indice_dict = kept = IndiceDict(input.indice_dict)
        if self.indice_key is not None:
            kept[self.indice_key] = data
        kept.level = level = used.out_level
        if not self.subm:
            out._level, out._indices = level, level._coords
            out.spatial_shape = list(data.spatial_shape if self.inverse else data.out_spatial_shape)
            if self.record_voxel_count and not self.inverse and not is_exporting():
                self.get_buffer(_COUNT).clamp_(min=out._indices.shape[0])
        return out

    def _check_reuse(self, data: IndiceData, shape: list[int], rows: int) -> None:
        if self.inverse and data.is_subm:
            raise ValueError("its indice_key is that of a submanifold layer, which has no inverse")
        if not self.inverse and not (self.subm and data.is_subm):
            raise ValueError("its indice_key is already in use; only submanifold layers can share one")
        if self.kernel_size != data.ksize:
            raise ValueError(f"its indice_key is already in use for the kernel_size {data.ksize}")
        if self.subm and self.dilation != data.dilation:
            raise ValueError(f"its indice_key is already in use for the dilation {data.dilation}")
        known_rows = data.map.out_level._held.shape[0]
        if shape != data.out_spatial_shape or rows != known_rows:
            known = f"{known_rows} rows in {data.out_spatial_shape}"
            raise ValueError(f"its indice_key is for {known}, but the input has {rows} in {shape}")

    def _build(self, level: Level, shape: list[int], planned: bool, reader: Operands | None) -> IndiceData:
        kernel, stride, padding, dilation = list(self.kernel_size), self.stride, self.padding, list(self.dilation)
        if self.subm:
            out_shape = shape
            made = level.submanifold(kernel, dilation, planned=planned, first_layer=as_first_layer(reader, 0))
        else:
            out_shape = self._out_shape(shape)
            made = level.strided(kernel, stride, padding, dilation, transposed=self.transposed, out_grid=out_shape)
        return IndiceData(made, self.subm, kernel, stride, padding, dilation, list(shape), list(out_shape))
