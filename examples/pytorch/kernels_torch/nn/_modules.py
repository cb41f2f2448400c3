"""The norms. Each is a subclass of PyTorch's, and adds no state."""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from .._types import cast
from ._deferred import Fusion, defer
from ._operators import batch_norm, fixed_batch_norm, layer_norm
from ._sync import AcrossRanks


class Norm(nn.Module):
    _fusion: Fusion | None = None

    def _normalise(self, x: Tensor, residual: Tensor | None, activation: str, leaky_slope: float, updates: bool) -> Any:
        """Without `updates`, running statistics stay as they are."""
        raise NotImplementedError

    def _start(self, x: Tensor, residual: Tensor | None, activation: str, leaky_slope: float) -> Any:
        if self._fusion is not None and residual is None and activation == "none":
            deferred = defer(self, x)
            if deferred is not None:
                return deferred
        return self._normalise(x, residual, activation, leaky_slope, True)


class _OverRows(Norm, nn.modules.batchnorm._BatchNorm):
    def forward(
        self, input: Tensor, residual: Tensor | None = None, activation: str = "none", leaky_slope: float = 0.01
    ) -> Any:
        """`activation(norm(input) + residual)`, with "none", "relu", "leaky_relu", "silu" or "gelu".

        An input that is not [rows, channels] runs PyTorch's kernels, and takes neither.
        """
        if input.dim() == 2:
            return self._start(input, residual, activation, leaky_slope)
        if residual is not None or activation != "none":
            raise ValueError(
                f"a residual or an activation needs [rows, channels], but the input is {list(input.shape)}"
            )
        return super().forward(input)

    def _on_batch(self, *arguments: Any) -> Any:
        return batch_norm(*arguments)[0]

    def _normalise(self, x: Tensor, residual: Tensor | None, activation: str, leaky_slope: float, updates: bool) -> Any:
        layer, mean = (x, self.weight, self.bias, residual), self.running_mean
        if not self.training and mean is not None:
            return fixed_batch_norm(*layer, mean, self.running_var, self.eps, activation, leaky_slope)[0]
        tracks = updates and self.training and self.track_running_stats
        running = (mean, self.running_var, self.num_batches_tracked) if tracks else (None, None, None)
        return self._on_batch(*layer, *running, self.momentum, self.eps, activation, leaky_slope)


class BatchNorm1d(_OverRows, nn.BatchNorm1d):
    """It also trains on one row, or none."""


class SyncBatchNorm(_OverRows, nn.SyncBatchNorm):
    """It also runs on the CPU. Every rank must call it, even with no rows."""

    def _on_batch(self, *arguments: Any) -> Any:
        together = self.training and distributed.is_available() and distributed.is_initialized()
        if together and distributed.get_world_size(self.process_group) > 1:
            return AcrossRanks.apply(self.process_group, *arguments)  # type: ignore[no-untyped-call]
        return super()._on_batch(*arguments)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """PyTorch's conversion, to this class."""
        converted: nn.Module = nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)  # type: ignore[no-untyped-call]
        for each in converted.modules():
            if type(each) is nn.SyncBatchNorm:
                each.__class__ = cls
        return converted


class LayerNorm(Norm, nn.LayerNorm):
    def forward(self, input: Tensor, activation: str = "none", leaky_slope: float = 0.01) -> Any:
        """`activation(norm(input))`. Under autocast on the GPU it gives float32, as PyTorch's does."""
        if input.is_cuda and input.element_size() == 2 and torch.is_autocast_enabled("cuda"):
            input = cast(input, torch.float32)
        return self._start(input, None, activation, leaky_slope)

    def _normalise(self, x: Tensor, residual: Tensor | None, activation: str, leaky_slope: float, updates: bool) -> Any:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps, False, activation, leaky_slope)


class RMSNorm(Norm, nn.RMSNorm):
    def forward(self, x: Tensor, activation: str = "none", leaky_slope: float = 0.01) -> Any:
        """`activation(norm(x))`."""
        return self._start(x, None, activation, leaky_slope)

    def _normalise(self, x: Tensor, residual: Tensor | None, activation: str, leaky_slope: float, updates: bool) -> Any:
        return layer_norm(x, self.normalized_shape, self.weight, None, self.eps, True, activation, leaky_slope)
