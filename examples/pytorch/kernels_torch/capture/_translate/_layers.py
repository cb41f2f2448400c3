"""Gathers steps into the layers of one network, with the levels, maps and parameters that they use."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import torch
from torch.fx import Node

from ._links import Link, Sizes, Voxels, ancestry
from ._nodes import constant, example, result_of
from ._step import Layer, Step

# What PyTorch's backward pass reads, beside the operands of layers with parameters and of other activations.
_SAVE_RESULTS = (["relu"], ["sigmoid"], ["tanh"])
_SAVE_OPERANDS = ("product", "layer_norm", "rms_norm")


@dataclass
class Value:
    layer: int
    level: Voxels
    sources: frozenset[Node]  # the inputs and parameters that it depends on
    is_saved: bool = False  # by the eager operations, whose backward pass refuses an edit of it
    may_be_read: bool = False  # by the network's backward pass, whether or not it is saved
    dense: Layer | None = None


@dataclass
class Layers:
    like: torch.Tensor
    axes: int
    tf32: bool
    nodes: dict[Node, None] = field(default_factory=dict)
    values: dict[Node, Value] = field(default_factory=dict)
    inputs: dict[tuple[Node, Voxels], Value] = field(default_factory=dict)
    layers: list[dict[str, Any]] = field(default_factory=list)
    parameters: dict[str, Node] = field(default_factory=dict)
    orders: dict[str, int] = field(default_factory=dict)  # of the weights, by name
    momenta: dict[str, float] = field(default_factory=dict)
    counters: list[Node] = field(default_factory=list)
    levels: dict[Voxels, int] = field(default_factory=dict)
    links: dict[Link, tuple[Node, Node] | None] = field(default_factory=dict)  # with their handles, if they are given
    made: dict[Voxels, int] = field(default_factory=dict)  # the layer that makes each level without a map
    sizes: dict[Sizes, None] = field(default_factory=dict)
    windows: int = 0  # the layers that read a map

    def level_for(self, step: Step) -> Voxels | None:
        """The level of the step's operands, if it can join this part."""
        result, own = example(step.source), [self.values[each] for each in step.operands if each in self.values]
        levels = {value.level for value in own} | ({step.level} if step.level else set())
        levels = levels or {level for level in self.levels if level.held is step.source}
        if step.target is not None:
            levels = {step.level} if step.level and self._can_regroup(step, step.target) else set()
        fits = (result.dtype, result.device) == (self.like.dtype, self.like.device) and not any(v.dense for v in own)
        keeps_precision = step.tf32 or not self.tf32 or result.dtype != torch.float32
        level = levels.pop() if len(levels) == 1 else None
        if level is None or (level.axes == 0 and any(layer.momentum is not None for layer in step.layers)):
            return None  # PyTorch refuses the statistics of a single batch
        return level if fits and keeps_precision and (level.root in self.made or level.axes == self.axes) else None

    def _can_regroup(self, step: Step, target: Voxels) -> bool:
        pairs = zip(step.operands, (step.level, *step.other_levels), strict=True)
        is_misplaced = any(self.values[x].level is not own for x, own in pairs if x in self.values)
        if is_misplaced or step.source not in self.values:
            return False
        if step.layers[0].op == "broadcast":
            return any(value.level is target for value in self.values.values())
        return target in self.made or target not in self.levels

    def add(self, step: Step, result: Node, level: Voxels) -> None:
        for each in (level, *step.other_levels):
            self.declare(each)
        if step.link is not None:
            self._use(step.link, step.handles)
            self.windows += 1
        self.sizes |= dict.fromkeys(step.sizes)
        self.counters += [step.counter] if step.counter else []
        value, level = self.value_of(step.source, level), step.link.target if step.link else step.target or level
        for layer in step.layers:
            others = zip(layer.others, step.other_levels or repeat(level), strict=False)
            value = self._append(layer, [value, *(self.value_of(*other) for other in others)], level)
        if level not in self.levels:
            self.made[level], self.levels[level] = value.layer, len(self.levels)
        value.is_saved |= [layer.fields.get("function", layer.op) for layer in step.layers] in _SAVE_RESULTS
        self.values[result] = value

    def declare(self, level: Voxels) -> None:
        if level not in self.levels:
            for link in ancestry(level)[-1:]:
                assert link.call is not None
                self._use(link, (result_of(link.call, 2), result_of(link.call, 3)))
            self.levels.setdefault(level, len(self.levels))

    def _use(self, link: Link, handles: tuple[Node, Node]) -> None:
        if link not in self.links:
            self.declare(link.target if link.window.get("onto") == "coarser" else link.source)
            self.links[link] = None if link.call in self.nodes else handles
            self.levels.setdefault(link.target, len(self.levels))
            self.sizes |= dict.fromkeys(link.sizes)

    def value_of(self, node: Node, level: Voxels) -> Value:
        if node not in self.values and (node, level) not in self.inputs:
            self.layers.append(
                {"op": "input", "level": self.levels[level], "channels": constant(example(node).shape[1])}
            )
            self.inputs[node, level] = Value(len(self.layers) - 1, level, frozenset([node]))
        return self.values.get(node) or self.inputs[node, level]

    def _append(self, layer: Layer, operands: list[Value], level: Voxels) -> Value:
        name, fields = str(len(self.layers)), dict(layer.fields)
        tensors = {f"{name}.{key}": tensor for key, tensor in layer.tensors.items() if tensor is not None}
        self.parameters |= tensors
        self.orders[f"{name}.weight"] = layer.order
        if layer.momentum is not None:
            self.momenta[name] = layer.momentum
        if layer.op == "conv" and "kernel" not in fields:
            fields |= {"kernel": [1] * level.axes, "dilation": [1] * level.axes}
        fields |= {"name": name} if tensors else {}
        inputs = [each.layer for each in operands]
        if layer.op == "broadcast":  # which names its voxels by any tensor on them
            inputs.append(next(value.layer for value in self.values.values() if value.level is level))
        self.layers.append({"op": layer.op, "inputs": inputs, **fields})
        function = layer.fields.get("function")
        for each in operands:
            each.is_saved |= bool(tensors) or layer.op in _SAVE_OPERANDS or function not in (None, "relu")
            each.may_be_read |= layer.op == "add"
        sources = frozenset(tensors.values()).union(*(each.sources for each in operands))
        return Value(
            len(self.layers) - 1,
            level,
            sources,
            False,
            layer.op in ("activation", "concat"),
            layer if layer.op == "dense" else None,
        )
