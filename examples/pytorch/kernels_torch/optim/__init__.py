"""Optimisers: PyTorch's AdamW, gsplat's SelectiveAdam and DirectVoxGO's MaskedAdam."""

from ._adamw import AdamW
from ._compact import float_state_dict
from ._masked import MaskedAdam
from ._selective import SelectiveAdam

__all__ = ["AdamW", "MaskedAdam", "SelectiveAdam", "float_state_dict"]
