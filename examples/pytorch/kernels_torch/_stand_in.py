"""Gives a face the import name of the library that it stands in for."""

import sys
from types import ModuleType


def stand_in(name: str, face: ModuleType, version: str) -> None:
    """Both names then give the same classes, and a patch to one shows in both."""
    vars(face)["__version__"] = version
    for own, module in list(sys.modules.items()):
        if f"{own}.".startswith(f"{face.__name__}."):
            sys.modules[name + own.removeprefix(face.__name__)] = module
