"""The module that does nothing."""

from torch import nn


class Identity(nn.Identity):
    pass
