"""The norms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..nn import BatchNorm1d, SyncBatchNorm
from ..nn._modules import Norm
from ..nn._sequence import Step, is_plain, known, submodule
from ..sparse.grouping import sample_norm
from ._base import Own
from ._rowwise import MinkowskiNonlinearityBase
from ._window import MinkowskiModuleBase


@known
class MinkowskiBatchNorm(Norm):
    """Its `bn` is `kernels_torch.nn.BatchNorm1d`, which is a subclass of PyTorch's with the same state dict."""

    bn: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: Own) -> Own:
        return input._with(submodule(self, "bn")(input._F))

    def _join(self, later: Sequence[Any]) -> tuple[Step, int] | None:
        if not later or not isinstance(later[0], MinkowskiNonlinearityBase) or not is_plain(later[0]):
            return None
        joined = self.bn._join([later[0].module]) if isinstance(self.bn, Norm) and is_plain(self.bn) else None
        return None if joined is None else (lambda x: x._with(joined[0](x._F)), 1)


@known
class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Its `bn` is `kernels_torch.nn.SyncBatchNorm`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = SyncBatchNorm(num_features, eps, momentum, affine, track_running_stats, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes each MinkowskiBatchNorm one of these, with the same tensors. Other norms stay as they are."""
        if isinstance(module, MinkowskiBatchNorm):
            converted = MinkowskiSyncBatchNorm(module.bn.num_features).train(module.training)
            converted.bn = SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return converted
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Statistics for each sample and channel, with an eps of 1e-8. `weight` and `bias` are [1, channels]."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight, self.bias = nn.Parameter(torch.ones(1, num_features)), nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        self.weight.data.fill_(1)
        self.bias.data.zero_()

    def forward(self, input: Own) -> Own:
        return input._with(sample_norm(input._F, input._samples(), self.weight.view(-1), self.bias.view(-1), 1, 1e-8))
