"""spconv's low-level calls. Those that work on its lists of pairs import, and say what takes their place."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from ._absent import absent
from .core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]

Axes = Sequence[int]

_REPLACEMENTS = {  # by the start of a name
    "get_indice_pairs": "kernels_torch.submanifold_map or kernels_torch.strided_map",
    "indice_conv": "kernels_torch.sparse_conv",
    "implicit_gemm": "kernels_torch.sparse_conv",
    "fused_indice_conv": "kernels_torch.sparse_conv_fused",
    "indice_maxpool": "kernels_torch.sparse_max_pool",
    "indice_avgpool": "kernels_torch.sparse_avg_pool",
    "global_pool_rearrange": "SparseGlobalMaxPool or SparseGlobalAvgPool",
    "maximum_value_int_": "Tensor.clamp_",
}


def get_conv_output_size(input_size: Axes, kernel_size: Axes, stride: Axes, padding: Axes, dilation: Axes) -> list[int]:
    """The spatial shape after a strided layer.

    Args:
        input_size, kernel_size, stride, padding, dilation: A number for each axis. A kernel of -1 covers its whole
            axis.
    """
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Axes, kernel_size: Axes, stride: Axes, padding: Axes, dilation: Axes, output_padding: Axes
) -> list[int]:
    """The spatial shape after a transposed layer. As in spconv, it leaves the dilation out, and so cuts off the far
    edge.

    Args:
        input_size, kernel_size, stride, padding, dilation, output_padding: A number for each axis.
    """
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(size - 1) * s - 2 * p + k + extra for size, k, s, p, extra in axes]


def __getattr__(name: str) -> Callable[..., NoReturn]:
    for start, replacement in _REPLACEMENTS.items():
        if name.startswith(start):
            return absent(f"ops.{name}", replacement)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
