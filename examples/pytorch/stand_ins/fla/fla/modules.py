"""What older releases of transformers import as soon as they find a package of this name."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class FusedRMSNormGated(nn.RMSNorm):
    """An RMSNorm times the SiLU or the sigmoid of a gate, in at least float."""

    def __init__(
        self,
        hidden_size: int,
        elementwise_affine: bool = True,
        eps: float = 1e-5,
        activation: str = "swish",
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if activation not in ("swish", "silu", "sigmoid"):
            raise ValueError(f"activation must be 'swish', 'silu' or 'sigmoid', but is {activation!r}")
        super().__init__(hidden_size, eps, elementwise_affine, device, dtype)
        self.activation = activation

    def forward(self, x: Tensor, g: Tensor) -> Tensor:  # type: ignore[override]
        wide = torch.promote_types(x.dtype, torch.float32)
        weight = self.weight.to(wide) if self.elementwise_affine else None
        gate = g.to(wide).sigmoid() if self.activation == "sigmoid" else functional.silu(g.to(wide))
        return (functional.rms_norm(x.to(wide), self.normalized_shape, weight, self.eps) * gate).to(x.dtype)
