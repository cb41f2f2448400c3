"""A part of a graph that runs as one C++ network: its nodes as they are gathered, and the call that replaces them."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.fx import Node

from .._frozen import layer_fields
from ._links import KINDS, Link, Sizes, Voxels, ancestry, result_of
from ._native import PartModule, Signature
from ._nodes import constant, example
from ._steps import Layer, Step

_LEVEL_HANDLE, _LEVEL_COORDS, _NEIGHBORS, _MAP_HANDLE = range(4)  # as in model_part::sharing


@dataclass
class Value:
    layer: int
    level: Voxels
    sources: frozenset[Node]  # the inputs and parameters that it depends on
    is_saved: bool = False  # by the eager operations, whose backward pass refuses an edit of it
    may_be_read: bool = False  # by the network's backward pass, whether or not it is saved
    dense: Layer | None = None


@dataclass
class Part:
    like: torch.Tensor
    axes: int
    tf32: bool
    nodes: dict[Node, None] = field(default_factory=dict)
    values: dict[Node, Value] = field(default_factory=dict)
    inputs: dict[tuple[Node, Voxels], Value] = field(default_factory=dict)
    layers: list[dict[str, Any]] = field(default_factory=list)
    parameters: dict[str, Node] = field(default_factory=dict)
    momenta: dict[str, float] = field(default_factory=dict)
    counters: list[Node] = field(default_factory=list)
    levels: dict[Voxels, int] = field(default_factory=dict)
    links: dict[Link, tuple[Node, Node] | None] = field(default_factory=dict)  # with their handles, if they are given
    sizes: dict[Sizes, None] = field(default_factory=dict)
    windows: int = 0  # the layers that read a map

    def level_for(self, step: Step) -> Voxels | None:
        """The level of the step's operands, if it can join this part."""
        result, own = example(step.source), [self.values[each] for each in step.operands if each in self.values]
        levels = {value.level for value in own} | ({step.level} if step.level else set())
        fits = (result.dtype, result.device) == (self.like.dtype, self.like.device) and not any(v.dense for v in own)
        keeps_precision = step.tf32 or not self.tf32 or result.dtype != torch.float32
        level = levels.pop() if len(levels) == 1 else None
        return (
            level
            if level and fits and keeps_precision and level.axes == self.axes and len(self.layers) < 2000
            else None
        )

    def add(self, step: Step, result: Node, level: Voxels) -> None:
        self._declare(level)
        if step.link is not None:
            self._use(step.link, step.handles)
            self.windows += 1
        self.sizes |= dict.fromkeys(step.sizes)
        self.counters += [step.counter] if step.counter else []
        value = self._value(step.source, level)
        for layer in step.layers:
            level = step.link.target if step.link else level
            value = self._append(layer, [value, *(self._value(other, level) for other in layer.others)], level)
        value.is_saved |= [layer.fields.get("function") for layer in step.layers] == ["relu"]
        self.values[result] = value

    def _declare(self, level: Voxels) -> None:
        if level not in self.levels:
            for link in ancestry(level)[-1:]:
                assert link.call is not None
                self._use(link, (result_of(link.call, 2), result_of(link.call, 3)))
            self.levels.setdefault(level, len(self.levels))

    def _use(self, link: Link, handles: tuple[Node, Node]) -> None:
        if link not in self.links:
            self._declare(link.source)
            self.links[link] = None if link.call in self.nodes else handles
            self.levels.setdefault(link.target, len(self.levels))
            self.sizes |= dict.fromkeys(link.sizes)

    def _value(self, node: Node, level: Voxels) -> Value:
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
        if layer.momentum is not None:
            self.momenta[name] = layer.momentum
        if layer.op == "conv" and "kernel" not in fields:
            fields |= {"kernel": [1] * self.axes, "dilation": [1] * self.axes}
        fields |= {"name": name} if tensors else {}
        self.layers.append({"op": layer.op, "inputs": [each.layer for each in operands], **fields})
        function = layer.fields.get("function")
        for each in operands:
            each.is_saved |= bool(tensors) or function not in (None, "relu")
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

    def _is_read_outside(self, node: Node) -> bool:
        return any(user not in self.nodes for user in node.users)

    def _shared(self) -> dict[Node, tuple[int, int]]:
        """The levels and maps that it builds, and that other nodes read. Also the maps that lead to those."""
        built = {link: link.call for link in self.links if link.call is not None and link.call in self.nodes}
        wanted = {
            each for link, call in built.items() if any(map(self._is_read_outside, call.users)) for each in link.chain()
        }
        found = {}
        for link, call in built.items():
            level, index = self.levels[link.target], list(self.links).index(link)
            kinds = [(_NEIGHBORS, index), (_MAP_HANDLE, index)]
            kinds = [(_LEVEL_HANDLE, level), (_LEVEL_COORDS, level), *kinds] if link.kind == "strided" else kinds
            for place, each in sorted((constant(user.args[1]), user) for user in call.users):
                if self._is_read_outside(each) or (link in wanted and link.kind == "strided" and place >= 2):
                    found[each] = kinds[place]
        return found

    def finish(self, order: dict[Node, int]) -> tuple[PartModule, list[Node], list[Node]]:
        """The module that replaces the nodes, its arguments, and the nodes whose values it returns."""
        nodes = sorted(self.nodes, key=order.__getitem__)
        # A value that nothing reads is an output too, since a BatchNorm before it still updates its statistics.
        outputs = [node for node in self.values if not node.users or self._is_read_outside(node)]
        shared = self._shared()
        roots = [level.held for level in self.levels if level.made_by is None]
        given = {index: handles for index, handles in enumerate(self.links.values()) if handles}
        sizes = [value for entry in self.sizes for value in (self.levels[entry.level], *entry.values)]
        trained = [*(node for node, _ in self.inputs), *self.parameters.values()]
        groups: list[list[Any]] = [
            roots,
            sizes,
            [each for handles in given.values() for each in handles],
            trained,
            self.counters,
        ]
        used = [
            *(each for node in nodes for each in node.all_input_nodes),
            *(each for group in groups for each in group),
        ]
        arguments = list(dict.fromkeys(each for each in used if isinstance(each, Node) and each not in self.nodes))
        places = {node: place for place, node in enumerate(arguments)}

        values = [self.values[node] for node in outputs]
        signature = Signature(
            roots=[places[node] for node in roots],
            sizes=[(places[each], 0) if isinstance(each, Node) else (None, each) for each in sizes],
            given=list(given),
            handles=[places[node] for node in groups[2]],
            tensors=[places[node] for node in trained],
            inputs=len(self.inputs),
            counters=[places[node] for node in self.counters],
            shared=[number for pair in shared.values() for number in pair],
            reached=[[node in value.sources for node in trained] for value in values],
            saved=[index for index, value in enumerate(values) if value.is_saved],
            copied=[index for index, value in enumerate(values) if value.may_be_read and not value.is_saved],
            channels_last=[
                index for index, value in enumerate(values) if value.dense and value.dense.fields["channels_last"]
            ],
        )
        results = [*outputs, *shared]
        return PartModule(self._description(values), signature, _copied(nodes, arguments, results)), arguments, results

    def _description(self, outputs: list[Value]) -> tuple[Any, ...]:
        """The arguments of model_part's constructor."""
        levels = [
            [self.levels[own.made_by.source], *own.made_by.numbers()] if own.made_by else [-1] for own in self.levels
        ]
        maps = [
            [KINDS[own.kind], self.levels[own.source], self.levels[own.target], *own.numbers()] for own in self.links
        ]
        layers = [*self.layers, *({"op": "output", "inputs": [value.layer], "name": ""} for value in outputs)]
        return self.axes, levels, maps, list(map(layer_fields, layers)), list(self.parameters), self.momenta, self.tf32


def _copied(nodes: list[Node], arguments: list[Node], results: list[Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in arguments}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return fx.GraphModule(torch.nn.Module(), graph)
