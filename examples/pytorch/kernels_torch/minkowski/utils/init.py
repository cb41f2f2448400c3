"""Initialisers for a `kernel`."""

from typing import Any

from torch import Tensor, nn


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu") -> Tensor:
    """PyTorch's, with the fans of [taps, in, out]. Those of a matrix are PyTorch's own."""
    if mode.lower() not in ("fan_in", "fan_out") or tensor.dim() < 2:
        raise ValueError(f"kaiming_normal_ takes fan_in or fan_out of 2 or 3 dimensions, not {mode} of {tensor.dim()}")
    rows, columns, *later = tensor.shape
    fans = (rows * columns, rows * later[0]) if later else (columns, rows)
    gain = nn.init.calculate_gain(nonlinearity, a)
    return nn.init.normal_(tensor, 0, gain / fans[mode.lower() == "fan_out"] ** 0.5)
