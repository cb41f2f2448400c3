"""Stands in for MinkowskiEngine, so that a project runs on kernels_torch without an edit."""

import sys

from kernels_torch import minkowski
from kernels_torch._stand_in import stand_in

# Each of its submodules has some of the names that the package has.
_SUBMODULES = (
    *("Broadcast", "ChannelwiseConvolution", "Common", "Convolution", "CoordinateManager", "Interpolation"),
    *("KernelGenerator", "Network", "Nonlinearity", "Normalization", "Ops", "Pooling", "Pruning", "SparseTensor"),
    *("Tensor", "TensorField", "Union"),
)

stand_in(__name__, minkowski, "0.5.4")
sys.modules.update({f"{__name__}.Minkowski{name}": minkowski for name in _SUBMODULES})
for name in _SUBMODULES:
    vars(minkowski).setdefault(f"Minkowski{name}", minkowski)
