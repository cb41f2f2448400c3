"""The module that does nothing."""

from torch import nn


class Identity(nn.Identity):
    """`torch.nn.Identity`, under spconv's name."""
