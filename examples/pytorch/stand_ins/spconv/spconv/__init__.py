"""Stands in for spconv, so that a project runs on kernels_torch without an edit."""

import sys

from kernels_torch.spconv import ConvAlgo, constants, core

__all__ = ["ConvAlgo", "constants", "core"]
__version__ = "2.3.8"  # the release whose interface this has; projects parse it

sys.modules.update({f"{__name__}.constants": constants, f"{__name__}.core": core})
