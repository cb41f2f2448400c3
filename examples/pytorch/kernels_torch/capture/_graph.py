"""The layers of a network file as they are recorded, and what each of the model's tensors is in their terms."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class ExportError(ValueError):
    """The model does something that a network cannot."""


class InexpressibleError(Exception):
    """Why an operation has no layer. It becomes an ExportError only if the model returns what depends on it."""


class Recording(NamedTuple):
    layers: list[dict[str, Any]]
    tensors: dict[str, Tensor]
    returns: Any


@dataclass(frozen=True)
class Sites:
    """A set of voxels, or their indices. As in C++, the same window on the same voxels makes the same ones."""

    grid: tuple[int, ...]
    parent: "Sites | None" = None
    window: str = ""


@dataclass(frozen=True)
class Rows:
    layer: int
    level: Sites
    channels: int


@dataclass(frozen=True)
class Dense:
    layer: int
    shape: tuple[int, ...]  # in the order of memory


@dataclass(frozen=True)
class Unknown:
    message: str


Meaning = Sites | Rows | Dense | Unknown


def same_values(a: Tensor, b: Tensor) -> bool:
    return a.equal(b) or bool(a.isclose(b, rtol=0, atol=0, equal_nan=True).all())


@dataclass
class Graph:
    layers: list[dict[str, Any]] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    module: str = "model"  # the path of the one that is running, which names the layers

    def add(self, op: str, *inputs: Rows, **fields: Any) -> Rows:
        """The result is taken to be like the first input."""
        self.layers.append({"op": op, "inputs": [rows.layer for rows in inputs], **fields})
        return replace(inputs[0], layer=len(self.layers) - 1)

    def keep(self, **tensors: Tensor | None) -> str:
        """Copies a layer's tensors, and returns a name for it that no other has."""
        name, uses = self.module, 1
        while f"{name}.weight" in self.tensors:
            uses += 1
            name = f"{self.module}#{uses}"
        for key, tensor in tensors.items():
            if tensor is not None:
                self.tensors[f"{name}.{key}"] = tensor.detach().to(
                    "cpu", memory_format=torch.contiguous_format, copy=True
                )
        return name

    def multiply(self, op: str, x: Rows, weight: Tensor, bias: Tensor | None, **window: Any) -> Rows:
        """`weight` is [out, ..., in / groups]."""
        if weight.shape[-1] != x.channels:
            window["groups"] = x.channels // weight.shape[-1]
        name, channels = self.keep(weight=weight, bias=bias), weight.shape[0]
        made = self.add(op, x, name=name, out_channels=channels, bias=bias is not None, **window)
        return replace(made, channels=channels)
