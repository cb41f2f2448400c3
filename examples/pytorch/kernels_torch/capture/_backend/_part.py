"""A part of a graph that runs as one C++ network, and the call that replaces its nodes."""

from typing import Any

import torch
from torch import fx
from torch.fx import Node

from .._frozen import layer_fields
from .._translate._layers import Layers, Value
from .._translate._links import KINDS
from .._translate._nodes import constant, example, storages_of
from .._translate._patterns import CASTS, RESHAPES
from ._native import PartModule, Signature

_LEVEL_HANDLE, _LEVEL_COORDS, _NEIGHBORS, _MAP_HANDLE = range(4)  # as in model_part::sharing
_NARROW = (torch.float16, torch.bfloat16)


def parameter_behind(node: Node) -> list[Node]:
    """A parameter, and the views and casts that lead from it to this node alone. The network reads a parameter's
    memory in any shape, and casts it too. Any other node stands for itself."""
    chain = [node]
    while chain[0].target in (*RESHAPES, *CASTS, "transpose", "permute") and len(chain[0].users) == 1:
        source: Any = chain[0].args[0]
        before, after = example(source), example(chain[0])
        is_view = chain[0].target not in CASTS and storages_of([source]) == storages_of(chain[:1])
        is_cast = chain[0].target in CASTS and before.dtype == torch.float32 and after.dtype in _NARROW
        if not (is_view and before.dtype == after.dtype) and not (is_cast and before.stride() == after.stride()):
            return [node]
        chain.insert(0, source)
    whole = example(chain[0])
    is_parameter = chain[0].op == "placeholder" and isinstance(whole, torch.nn.Parameter) and whole.is_contiguous()
    return chain if is_parameter and whole.device == example(node).device else [node]


class Part(Layers):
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
        for made in self.made:
            if (maker := made.regrouping) and maker in self.nodes:
                for each in filter(self._is_read_outside, maker.users):
                    found[each] = ((_LEVEL_HANDLE, _LEVEL_COORDS)[constant(each.args[1])], self.levels[made])
        return found

    def finish(self, order: dict[Node, int]) -> tuple[PartModule, list[Node], list[Node]]:
        """The module that replaces the nodes, its arguments, and the nodes whose values it returns."""
        nodes = sorted(self.nodes, key=order.__getitem__)
        # A value that nothing reads is an output too, since a BatchNorm before it still updates its statistics.
        outputs = [node for node in self.values if not node.users or self._is_read_outside(node)]
        shared = self._shared()
        roots = [level.held for level in self.levels if level.made_by is None and level not in self.made]
        given = {index: handles for index, handles in enumerate(self.links.values()) if handles}
        sizes = [value for entry in self.sizes for value in (self.levels[entry.level], *entry.values, 1, 1)[:5]]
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
        by_layers = {level: [layer] for level, layer in self.made.items()}
        levels = [
            [self.levels[own.made_by.source], *own.made_by.numbers()]
            if own.made_by
            else by_layers.get(own, [-1] if own.hints == [] else [])
            for own in self.levels
        ]
        maps = [
            [KINDS[own.kind], self.levels[own.source], self.levels[own.target], *own.numbers()] for own in self.links
        ]
        layers = [*self.layers, *({"op": "output", "inputs": [value.layer], "name": ""} for value in outputs)]
        names, fields = list(self.parameters), list(map(layer_fields, layers))
        orders = [self.orders.get(name, 0) for name in names]
        return self.axes, levels, maps, fields, names, orders, self.momenta, self.tf32


def _copied(nodes: list[Node], arguments: list[Node], results: list[Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in arguments}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return fx.GraphModule(torch.nn.Module(), graph)
