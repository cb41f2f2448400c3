"""PyTorch's own modules, made to take a sparse tensor too."""

from typing import Any

from torch import nn

from ..nn import BatchNorm1d, SyncBatchNorm
from .core import SparseConvTensor


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class FusedSparseBatchNorm(SparseBatchNorm, BatchNorm1d):  # type: ignore[misc]
    """What `fuse` makes of a SparseBatchNorm."""


class FusedSparseSyncBatchNorm(SparseSyncBatchNorm, SyncBatchNorm):  # type: ignore[misc]
    """What `fuse` makes of a SparseSyncBatchNorm."""


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


# By exact type, since a subclass may do anything.
OWN_BATCH_NORMS: dict[type, type] = {
    nn.BatchNorm1d: BatchNorm1d,
    nn.SyncBatchNorm: SyncBatchNorm,
    SparseBatchNorm: FusedSparseBatchNorm,
    SparseSyncBatchNorm: FusedSparseSyncBatchNorm,
}
ACTIVATIONS: dict[type, str] = {
    nn.ReLU: "relu",
    SparseReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
}
