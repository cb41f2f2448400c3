"""Containers, and the modules without a window."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._versions import unless_known_false
from ..nn._sequence import steps_of
from ._base import SparseModule
from ._wrappers import SparseBatchNorm, SparseIdentity, SparseReLU, SparseSyncBatchNorm
from .conv import SparseConvolution
from .core import SparseConvTensor

__all__ = [
    "RemoveGrid",
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SparseSyncBatchNorm",
    "ToDense",
    "assign_name_for_sparse_modules",
    "is_sparse_conv",
    "is_spconv_module",
]


def is_spconv_module(module: object) -> bool:
    """Whether a SparseSequential gives a module the sparse tensor, and not only its features.

    Args:
        module: Any object.
    """
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def is_sparse_conv(module: object) -> bool:
    """Whether a module is one of the convolutions.

    Args:
        module: Any object.
    """
    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Gives each sparse module its path in a model, which its errors then show.

    Args:
        module: The model.
    """
    for path, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = path


def _may_have_rows(x: SparseConvTensor) -> bool:
    """A compiled graph cannot branch on rows that only the data decides."""
    rows = x._indices.shape[0]
    return unless_known_false(rows != 0) if torch.compiler.is_compiling() else rows != 0


class SparseSequential(SparseModule):
    """Runs its modules in order. A SparseModule gets the sparse tensor, and any other module its features.

    Such a module is skipped if there are no rows, unless it is a SyncBatchNorm, for which the other ranks would wait.
    In `eval()` without gradients, a convolution also does the work of a BatchNorm and an activation that follow it. A
    norm of `kernels_torch.nn` always applies the activation that follows it. A module with a hook runs by itself.

    Args:
        args: Modules, or one mapping of them by name.
        kwargs: More modules, by name.

    Raises:
        ValueError: Two modules have one name.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in (*named, *kwargs.items()):
            if str(name) in self._modules:
                raise ValueError(f"SparseSequential: two modules have the name {name}")
            self.add_module(str(name), module)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module.

        Args:
            module: Any module.
            name: By default, its position.

        Raises:
            KeyError: That default is taken.
        """
        if name is None and str(len(self)) in self._modules:
            raise KeyError(f"SparseSequential: the name {len(self)} is taken")
        self.add_module(str(len(self)) if name is None else name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        """The last module's result.

        Args:
            input: A sparse tensor, or whatever the first module takes.
        """
        for module, step in steps_of(list(self._modules.values())):
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = step(input)
            elif _may_have_rows(input) or isinstance(module, nn.SyncBatchNorm):
                input = input.replace_feature(step(input.features))
        return input


class ToDense(SparseModule):
    """Calls `dense()`.

    Args:
        name: Shown in errors.
    """

    def forward(self, x: SparseConvTensor) -> Tensor:
        """[batches, channels, *spatial_shape].

        Args:
            x: Any sparse tensor.
        """
        return x.dense()


class RemoveGrid(SparseModule):
    """Sets a tensor's `grid` to None. That has no effect on any layer.

    Args:
        name: Shown in errors.
    """

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Returns its input.

        Args:
            x: Any sparse tensor.
        """
        x.grid = None
        return x
