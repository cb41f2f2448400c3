"""spconv's names that have no counterpart here. Projects import them, mostly without a use."""

from collections.abc import Callable
from typing import NoReturn


def absent(name: str, replacement: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"spconv.pytorch.{name} is not part of kernels_torch; {replacement} takes its place")

    return refuse
