"""The norms. Each is a subclass of PyTorch's, and adds no state."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from .._ops.casts import cast, widest
from .._versions import RMS_NORM_AUTOCASTS, RMS_NORM_PROMOTES
from ._operators import batch_norm, fixed_batch_norm, layer_norm
from ._sequence import Joining, Step, known, leading_activation, pair_of
from ._sync import SYNCHRONISED, AcrossRanks, synchronised_kind


class Norm(Joining):
    def _join(self, later: Sequence[Any]) -> tuple[Step, int] | None:
        activation = leading_activation(later)
        return None if activation is None else (lambda x: self._activated(x, later[0], *activation), 1)

    def _activated(self, x: Any, module: nn.Module, activation: str, leaky_slope: float) -> Any:
        """`module(self(x))`, where `module` applies that activation."""
        return self.forward(x, activation, leaky_slope)


class _OverRows(Norm, nn.modules.batchnorm._BatchNorm):
    def forward(
        self, input: Tensor, residual: Tensor | None = None, activation: str = "none", leaky_slope: float = 0.01
    ) -> Any:
        """`activation(norm(input) + residual)`, in the shape and the type of the input.

        Args:
            input: [rows, channels]. Any other shape runs PyTorch's kernels, and takes no residual or activation.
            residual: [rows, channels].
            activation: "none", "relu", "leaky_relu", "silu" or "gelu".
            leaky_slope: The slope of "leaky_relu" below zero.

        Raises:
            ValueError: A shape or a device does not fit, or the activation is unknown.
        """
        if input.dim() != 2:
            if residual is not None or activation != "none":
                raise ValueError(
                    f"a residual or an activation needs [rows, channels], but the input is {list(input.shape)}"
                )
            return super().forward(input)
        layer = (input, *pair_of(self, self._parameters), residual)
        mean, variance = pair_of(self, self._buffers, "running_mean", "running_var")
        if not self.training and mean is not None:
            return fixed_batch_norm(*layer, mean, variance, self.eps, activation, leaky_slope)[0]
        tracks = self.training and self.track_running_stats
        running = (mean, variance, self.num_batches_tracked) if tracks else (None, None, None)
        return self._on_batch(*layer, *running, self.momentum, self.eps, activation, leaky_slope)

    def _activated(self, x: Any, module: nn.Module, activation: str, leaky_slope: float) -> Any:
        return _OverRows.forward(self, x, None, activation, leaky_slope) if x.dim() == 2 else module(self(x))

    def _on_batch(self, *arguments: Any) -> Any:
        return batch_norm(*arguments)[0]


@known
class BatchNorm1d(_OverRows, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on our kernels, with its arguments and state dict. It also trains on one row, or none."""


@known
class SyncBatchNorm(_OverRows, nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm` on our kernels, with its arguments and state dict.

    Each pass has one all-reduce, on any backend. It also runs on the CPU. Every rank must call it, even with no rows.
    """

    def _on_batch(self, *arguments: Any) -> Any:
        together = self.training and distributed.is_available() and distributed.is_initialized()
        if together and distributed.get_world_size(self.process_group) > 1:
            return AcrossRanks.apply(self.process_group, *arguments)  # type: ignore[no-untyped-call]
        return super()._on_batch(*arguments)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """PyTorch's conversion, to this class. A norm that takes a sparse tensor still does.

        Args:
            module: The model.
            process_group: The ranks that share their statistics; by default, all.
        """
        converted: nn.Module = nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)  # type: ignore[no-untyped-call]
        if converted is not module:
            converted.__class__ = synchronised_kind(module)
        for each in converted.modules():
            if isinstance(each, nn.SyncBatchNorm):
                each.__class__ = cls if type(each) is nn.SyncBatchNorm else OWN_NORMS.get(type(each), type(each))
        return converted


def _wide_under_autocast(x: Tensor) -> Tensor:
    return cast(x, torch.float32) if x.is_cuda and x.element_size() == 2 and torch.is_autocast_enabled("cuda") else x


@known
class LayerNorm(Norm, nn.LayerNorm):
    """`torch.nn.LayerNorm` on our kernels, with its arguments and state dict."""

    def forward(self, input: Tensor, activation: str = "none", leaky_slope: float = 0.01) -> Any:
        """`activation(norm(input))`. Under autocast on the GPU it gives float32, as PyTorch's does.

        Args:
            input: Its shape ends in the `normalized_shape`.
            activation: "none", "relu", "leaky_relu", "silu" or "gelu".
            leaky_slope: The slope of "leaky_relu" below zero.

        Raises:
            ValueError: The shape or a device does not fit, or the activation is unknown.
        """
        input = _wide_under_autocast(input)
        return layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps, False, activation, leaky_slope
        )


@known
class RMSNorm(Norm, nn.RMSNorm):
    """`torch.nn.RMSNorm` on our kernels, with its arguments and state dict."""

    def forward(self, x: Tensor, activation: str = "none", leaky_slope: float = 0.01) -> Any:
        """`activation(norm(x))`. Under autocast on the GPU it gives float32 if PyTorch's does.

        Args:
            x: Its shape ends in the `normalized_shape`.
            activation: "none", "relu", "leaky_relu", "silu" or "gelu".
            leaky_slope: The slope of "leaky_relu" below zero.

        Raises:
            ValueError: The shape or a device does not fit, or the activation is unknown.
        """
        x = _wide_under_autocast(x) if RMS_NORM_AUTOCASTS else x
        eps = self.eps
        if RMS_NORM_PROMOTES and x.is_floating_point():
            x, eps = cast(x, widest(x, self.weight)), torch.finfo(x.dtype).eps if eps is None else eps
        return layer_norm(x, self.normalized_shape, self.weight, None, eps, True, activation, leaky_slope)


# What `fuse` makes of each class.
OWN_NORMS: dict[type, type] = {
    nn.BatchNorm1d: BatchNorm1d,
    nn.SyncBatchNorm: SyncBatchNorm,
    nn.LayerNorm: LayerNorm,
    nn.RMSNorm: RMSNorm,
}
SYNCHRONISED[_OverRows] = SyncBatchNorm
