"""Stands in for FlexGEMM, so that TRELLIS.2 runs on kernels_torch without an edit."""

from . import ops

__all__ = ["ops"]
