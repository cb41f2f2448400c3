"""Becomes kernels_torch.spconv itself, so that both names give the same classes, and a patch to one shows in both."""

import sys
from types import ModuleType

import kernels_torch.spconv

sys.modules[__name__] = kernels_torch.spconv
for name, value in vars(kernels_torch.spconv).items():
    if isinstance(value, ModuleType):
        sys.modules[f"{__name__}.{name}"] = value
