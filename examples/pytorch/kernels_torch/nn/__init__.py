"""Norms with PyTorch's arguments and state dicts, whose kernels also add a residual and apply an activation."""

from ._modules import BatchNorm1d, LayerNorm, RMSNorm, SyncBatchNorm

__all__ = ["BatchNorm1d", "LayerNorm", "RMSNorm", "SyncBatchNorm"]
