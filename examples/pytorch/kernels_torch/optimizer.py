"""Another name for `kernels_torch.optim.AdamW`, which programs and pickles use."""

from .optim import AdamW

__all__ = ["AdamW"]
