"""Stands in for TorchSparse 1.4, so that a project runs on kernels_torch without an edit."""

from kernels_torch import torchsparse
from kernels_torch._stand_in import stand_in

stand_in(__name__, torchsparse, "1.4.0")
