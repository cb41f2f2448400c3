"""The base of the modules that take a sparse tensor."""

from torch import nn


class SparseModule(nn.Module):
    """In a `SparseSequential`, such a module gets the sparse tensor itself. Any other gets its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""
