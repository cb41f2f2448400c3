"""What a node becomes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.fx import Node

from ._links import Link, Sizes, Voxels


class Layer(NamedTuple):
    """It reads the result of the layer before it, and `others`. `op` and `fields` are as in a network file."""

    op: str
    fields: dict[str, Any]
    tensors: dict[str, Node | None] = {}  # noqa: RUF012
    others: tuple[Node, ...] = ()
    momentum: float | None = None  # of a BatchNorm that uses the batch's statistics
    order: int = 0  # of its weight, as in kernels::weight_order


@dataclass
class Step:
    source: Node
    layers: list[Layer]
    link: Link | None = None
    handles: tuple[Any, Any] = (None, None)  # of that map
    level: Voxels | None = None  # that the source must be on
    other_levels: list[Voxels] = field(default_factory=list)  # of its other operands, if those differ from that
    target: Voxels | None = None  # of its result, if no map leads there
    sizes: list[Sizes] = field(default_factory=list)
    tf32: bool = True  # whether it may use TF32
    counter: Node | None = None  # that it adds 1 to
    is_view: bool = False  # whether PyTorch's result would share the source's memory

    @property
    def operands(self) -> list[Node]:
        return [self.source, *(other for layer in self.layers for other in layer.others)]

    @property
    def parameters(self) -> list[Node]:
        return [tensor for layer in self.layers for tensor in layer.tensors.values() if tensor is not None]

    @property
    def statistics(self) -> list[Node]:
        named = (item for layer in self.layers for item in layer.tensors.items())
        return [tensor for name, tensor in named if tensor is not None and name.startswith("running_")]

    @property
    def writes(self) -> list[Node]:
        updates = any(layer.momentum is not None for layer in self.layers)
        return [*(self.statistics if updates else ()), *([self.counter] if self.counter else ())]
