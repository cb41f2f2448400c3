"""The layers that work on each row alone."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..nn._sequence import known, submodule
from ._base import Own, Rows
from ._window import MinkowskiModuleBase


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    """Applies its `module`, which is made from the class `MODULE` and the constructor's arguments, to the features."""

    MODULE: ClassVar[type[nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: Own) -> Own:
        return input._with(submodule(self, "module")(input._F))


def _wrapper(kind: type[nn.Module]) -> Any:
    members = {"MODULE": kind, "__module__": __name__, "__doc__": f"`torch.nn.{kind.__name__}` on the features."}
    return known(type(f"Minkowski{kind.__name__}", (MinkowskiNonlinearityBase,), members))


MinkowskiAlphaDropout = _wrapper(nn.AlphaDropout)
MinkowskiCELU = _wrapper(nn.CELU)
MinkowskiDropout = _wrapper(nn.Dropout)
MinkowskiELU = _wrapper(nn.ELU)
MinkowskiGELU = _wrapper(nn.GELU)
MinkowskiHardshrink = _wrapper(nn.Hardshrink)
MinkowskiHardsigmoid = _wrapper(nn.Hardsigmoid)
MinkowskiHardswish = _wrapper(nn.Hardswish)
MinkowskiHardtanh = _wrapper(nn.Hardtanh)
MinkowskiLeakyReLU = _wrapper(nn.LeakyReLU)
MinkowskiLogSigmoid = _wrapper(nn.LogSigmoid)
MinkowskiLogSoftmax = _wrapper(nn.LogSoftmax)
MinkowskiPReLU = _wrapper(nn.PReLU)
MinkowskiRReLU = _wrapper(nn.RReLU)
MinkowskiReLU = _wrapper(nn.ReLU)
MinkowskiReLU6 = _wrapper(nn.ReLU6)
MinkowskiSELU = _wrapper(nn.SELU)
MinkowskiSiLU = _wrapper(nn.SiLU)
MinkowskiSigmoid = _wrapper(nn.Sigmoid)
MinkowskiSoftmax = _wrapper(nn.Softmax)
MinkowskiSoftmin = _wrapper(nn.Softmin)
MinkowskiSoftplus = _wrapper(nn.Softplus)
MinkowskiSoftshrink = _wrapper(nn.Softshrink)
MinkowskiSoftsign = _wrapper(nn.Softsign)
MinkowskiTanh = _wrapper(nn.Tanh)
MinkowskiTanhshrink = _wrapper(nn.Tanhshrink)
MinkowskiThreshold = _wrapper(nn.Threshold)


class MinkowskiLinear(nn.Module):
    """Its `linear` is a `torch.nn.Linear`."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: Own) -> Own:
        return input._with(self.linear(input._F))


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """`sin(features @ kernel + bias) * coef`."""

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel, self.out_channel = in_channel, out_channel
        self.kernel, self.bias, self.coef = (nn.Parameter(torch.rand(rows, out_channel)) for rows in (in_channel, 1, 1))

    def forward(self, input: Own) -> Own:
        return input._with(torch.addmm(self.bias, input._F, self.kernel).sin() * self.coef)


class MinkowskiToFeature(MinkowskiModuleBase):
    """The features, as a plain tensor."""

    def forward(self, x: Rows) -> Tensor:
        return x._F
