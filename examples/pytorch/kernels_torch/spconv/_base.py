"""The base of the modules that take a sparse tensor."""

from torch import nn


class SparseModule(nn.Module):
    """The base of the modules that take a sparse tensor. In a `SparseSequential`, any other module gets its features.

    Args:
        name: Shown in errors.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""
