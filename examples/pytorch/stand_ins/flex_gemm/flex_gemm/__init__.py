"""Stands in for FlexGEMM, so that TRELLIS.2 and MoGe-3 run on kernels_torch without an edit."""

from . import nn, ops

__all__ = ["nn", "ops"]
