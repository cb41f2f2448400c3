"""What convolutions and local pooling share: finding the outputs, and the map onto them."""

from typing import Any

from torch import Tensor, nn

from ..sparse.lattice import over, times
from ..sparse.level import Operands
from ._kernel import KernelGenerator
from ._manager import CoordinateMapKey
from ._tensor import SparseTensor

Coordinates = Tensor | CoordinateMapKey | SparseTensor | None


class MinkowskiModuleBase(nn.Module):
    """The base of most layers."""


class WindowLayer(MinkowskiModuleBase):
    def __init__(self, kernel_generator: KernelGenerator, is_transpose: bool) -> None:
        super().__init__()
        self.kernel_generator, self.is_transpose = kernel_generator, is_transpose
        self.dimension = kernel_generator.dimension

    def extra_repr(self) -> str:
        return repr(self.kernel_generator)

    def _require_input(self, input: SparseTensor) -> None:
        if not isinstance(input, SparseTensor):
            raise TypeError(f"{type(self).__name__}: the input must be a SparseTensor, but is {type(input).__name__}")
        if self.dimension != input._manager.D:
            raise ValueError(f"{type(self).__name__}: the input must have {self.dimension} axes, but has {input.D}")

    def _find(
        self, input: SparseTensor, coordinates: Coordinates, expands: bool, pools: bool, reader: Operands | None = None
    ) -> tuple[Any, Any]:
        """The key of the outputs, and the map onto them."""
        manager, own, window = input._manager, input.coordinate_map_key, self.kernel_generator
        if coordinates is None and not (expands or self.is_transpose) and max(window.kernel_stride) == 1:
            name = (window._signature, own._value(), pools)  # most layers are these, so they take a short way
            return own, input._voxels.keep(name, lambda: manager._map(own, own, window, False, pools, reader))
        if coordinates is None:
            key = manager._outputs(own, window, self.is_transpose, expands)
        elif isinstance(coordinates, SparseTensor):
            input._has_key_of(coordinates)
            key = coordinates.coordinate_map_key
        elif isinstance(coordinates, CoordinateMapKey):
            key = coordinates
        elif pools or expands:
            key = manager._insert(coordinates, (1,) * self.dimension)[0]
        else:  # MinkowskiEngine gives these the tensor stride 0, on which no later window works
            stride = (over if self.is_transpose else times)(own._value()[0], window.kernel_stride)
            key = manager._insert(coordinates, stride, "given")[0]
        return key, manager._map(own, key, window, self.is_transpose, pools, reader)
