"""Modules that make or take a list of sparse tensors."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from ._base import SparseModule
from .core import SparseConvTensor
from .functional import sparse_add


def _aligned_features(table: SparseModule, tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    shapes = [(tensor._indices.shape[0], tensor.batch_size, *tensor.spatial_shape) for tensor in tensors]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(
            f"{type(table).__name__}: the rows, batches and spatial shapes must be equal, but are {shapes}"
        )
    return [tensor.features for tensor in tensors]


class ConcatTable(SparseModule):
    """Gives its input to each of its modules, and lists the results.

    Args:
        name: Shown in errors.
    """

    def add(self, module: nn.Module) -> "ConcatTable":
        """Appends a module, and returns the table.

        Args:
            module: Any module.
        """
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        """The list of the modules' results.

        Args:
            input: Whatever they take.
        """
        return [module(input) for module in self._modules.values() if module is not None]


class JoinTable(SparseModule):
    """Concatenates the channels of tensors that have the same indices.

    Args:
        name: Shown in errors.
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor with the first one's indices, and the channels of all.

        Args:
            input: Sparse tensors.

        Raises:
            ValueError: They differ in their rows, batches or spatial shapes.
        """
        return input[0].replace_feature(torch.cat(_aligned_features(self, input), 1))


class AddTable(SparseModule):
    """Adds tensors that have the same indices.

    Args:
        name: Shown in errors.
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor with the first one's indices, and the sum of the features.

        Args:
            input: Sparse tensors.

        Raises:
            ValueError: They differ in their rows, channels, batches or spatial shapes.
        """
        features = _aligned_features(self, input)
        channels = [matrix.shape[1] for matrix in features]
        if any(count != channels[0] for count in channels):
            raise ValueError(f"AddTable: the channels must be equal, but are {channels}")
        return input[0].replace_feature(reduce(torch.add, features))


class AddTableMisaligned(SparseModule):
    """Adds tensors whose indices differ.

    Args:
        name: Shown in errors.
    """

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """`functional.sparse_add` of the tensors.

        Args:
            input: Sparse tensors.
        """
        return sparse_add(*input)
