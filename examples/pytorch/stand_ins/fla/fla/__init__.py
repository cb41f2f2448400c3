"""Stands in for flash-linear-attention's gated delta rule, with kernels_torch.

Its other modules are absent, so that transformers keeps its own code for KDA.
"""

__version__ = "0.6.2"
