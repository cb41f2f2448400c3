"""What data loaders call."""

from .._sizes import make_ntuple
from . import collate, quantize

__all__ = ["collate", "make_ntuple", "quantize"]
