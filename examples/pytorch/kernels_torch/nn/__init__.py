"""Norms with PyTorch's arguments and state dicts, which also add a residual and apply an activation; and DyT."""

from ._dyt import DyT, convert_to_dyt
from ._modules import BatchNorm1d, LayerNorm, RMSNorm, SyncBatchNorm

__all__ = ["BatchNorm1d", "DyT", "LayerNorm", "RMSNorm", "SyncBatchNorm", "convert_to_dyt"]
