"""PyTorch's BatchNorm asks whether it has no rows, or one. After a strided layer only the data can say, so the graph
would end there. While a model is compiled, its norms call a function that leaves those questions to the real call."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn import functional
from torch.nn.modules import batchnorm


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if input.dim() != 2 or not isinstance(input, FakeTensor):
        return functional.batch_norm(input, *args, **kwargs)
    return input + functional.batch_norm(input.new_empty(2, input.shape[1]), *args, **kwargs)[0]  # only its form counts


_FUNCTIONAL = SimpleNamespace(**vars(functional) | {"batch_norm": batch_norm})


@contextmanager
def norms_of_any_rows() -> Iterator[None]:
    before, vars(batchnorm)["F"] = vars(batchnorm)["F"], _FUNCTIONAL
    try:
        yield
    finally:
        vars(batchnorm)["F"] = before
