"""Stands in for the package causal-conv1d, with kernels_torch."""

from .causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_update

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]
__version__ = "1.5.2"
