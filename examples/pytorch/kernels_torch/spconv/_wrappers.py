"""PyTorch's own modules, made to take a sparse tensor too."""

from typing import Any

from torch import nn

from ..nn import BatchNorm1d, SyncBatchNorm
from ..nn._modules import OWN_NORMS, Norm
from ..nn._sequence import known
from ..nn._sync import SYNCHRONISED
from .core import SparseConvTensor


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        """The module's result on the features.

        Args:
            input: A sparse tensor, which gives a sparse tensor; or a plain one.
        """
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class _NormOnFeatures(_OnFeatures, Norm):
    def _activated(self, x: Any, *activation: Any) -> Any:
        if isinstance(x, SparseConvTensor):
            return x.replace_feature(super()._activated(x.features, *activation))
        return super()._activated(x, *activation)


@known
class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, which also takes a sparse tensor."""


@known
class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm`, which also takes a sparse tensor."""


@known
class FusedSparseBatchNorm(_NormOnFeatures, SparseBatchNorm, BatchNorm1d):  # type: ignore[misc]
    """What `fuse` makes of a SparseBatchNorm."""


@known
class FusedSparseSyncBatchNorm(_NormOnFeatures, SparseSyncBatchNorm, SyncBatchNorm):  # type: ignore[misc]
    """What `fuse` makes of a SparseSyncBatchNorm."""


@known
class SparseReLU(_OnFeatures, nn.ReLU):
    """`torch.nn.ReLU`, which also takes a sparse tensor."""


class SparseIdentity(_OnFeatures, nn.Identity):
    """`torch.nn.Identity`, under spconv's name."""


OWN_NORMS.update({SparseBatchNorm: FusedSparseBatchNorm, SparseSyncBatchNorm: FusedSparseSyncBatchNorm})
SYNCHRONISED.update(
    {
        _NormOnFeatures: FusedSparseSyncBatchNorm,
        SparseBatchNorm: SparseSyncBatchNorm,
        SparseSyncBatchNorm: SparseSyncBatchNorm,
    }
)
