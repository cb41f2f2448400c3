"""Translates what an exported graph's results depend on, and lists every node that it cannot."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._ops.library import ops
from .._common import ExportError, InexpressibleError, Recording, located, module_of, require
from .._translate._layers import Layers
from .._translate._links import Links, Voxels
from .._translate._nodes import example, is_of_maps, tensors_of
from .._translate._simplify import simplify
from .._translate._step import Step
from .._translate._steps import result_node, translate
from ._lower import is_constant, lower, remove_copies
from ._outputs import Output, Outputs, dense_form, last_steps
from ._sizes import ReadSizes


class Translation:
    """Of a graph from `trace`."""

    def __init__(self, graph: Graph, outputs: Outputs, input_sizes: int) -> None:
        remove_copies(graph)
        read = ReadSizes(graph, simplify(graph))
        read.rewrite()
        remove_copies(graph)
        returned: Any = graph.output_node().args[0]
        self.graph, self.outputs, self.links = graph, outputs, Links()
        self.features, held, *sizes = returned[: 2 + input_sizes]
        outputs.take(iter(returned[2 + input_sizes :]))
        self.sizes, self.root = sizes, self.links.level(held)
        of_outputs = [each.parts[1:] for each in outputs.tensors if "sparse" in each.form]
        self.input_fields, own = read.describe(sizes, of_outputs) if sizes else ({}, [])
        self.root.takes(own)
        self.layers = Layers(example(self.features), self.root.axes, tf32=False)
        self.layers.declare(self.root)
        self.layers.values[self.features] = self.layers.value_of(self.features, self.root)
        self.origins: list[tuple[str, Voxels]] = [("", self.root)]  # of each layer: its module and its level
        self.obstacles: dict[str, None] = {}

    def run(self) -> None:
        chains = [last_steps(each.parts[0]) for each in self.outputs.tensors]
        needed = self._needed(
            [chain[0] for chain in chains] + [p for each in self.outputs.tensors for p in each.parts[1:2]]
        )
        for node in [
            node for node in self.graph.nodes if node in needed and node.target is not ops.sparse_to_dense.default
        ]:
            self._attempt(partial(located, node), partial(self._lower_and_add, node))
        for output, chain in zip(self.outputs.tensors, chains, strict=True):
            where = (
                partial(located, chain[-1])
                if len(chain) > 1 or chain[0].target is ops.sparse_to_dense.default
                else None
            )
            self._attempt(where or partial("its {}: {}".format, output.name), partial(self._add_output, output, chain))
        if self.obstacles:
            raise ExportError("\n  ".join(("the model cannot be exported:", *self.obstacles)))

    def _needed(self, results: list[Node]) -> set[Node]:
        """Not the work behind a size, which the operation that reads it answers for."""
        found: set[Node] = set()
        while results:
            node = results.pop()
            if node not in found and node not in (self.features, self.root.held) and tensors_of(node):
                found.add(node)
                results += node.all_input_nodes
        return found - set(self.root.held.all_input_nodes)

    def _attempt(self, describe: Callable[[str], str], work: Callable[[], None]) -> None:
        try:
            work()
        except InexpressibleError as error:
            self.obstacles[describe(str(error))] = None

    def _lower_and_add(self, node: Node) -> None:
        is_item = node.target is operator.getitem
        if is_item or is_constant(node) or is_of_maps(node) or node.target is ops.hold_level.default:
            return
        before = node.prev
        lower(node)
        while before is not node:
            if (before := before.next).op != "placeholder":
                self._add(translate(before, self.links), result_node(before))

    def _add(self, step: Step, result: Node) -> None:
        require(all(map(is_constant, step.parameters)), "its weights depend on the input")
        require(not any(map(is_constant, step.operands)), "a constant must be the same for every row")
        dtype = example(self.features).dtype
        require(example(result).dtype == dtype, f"it is in {example(result).dtype}, but the network is in {dtype}")
        if self.obstacles:  # which its operands may follow
            return
        require(all(operand in self.layers.values for operand in step.operands), "it must be on features")
        level = self.layers.level_for(step)
        if level is None:
            raise InexpressibleError("its features and its indices must all be of the same voxels")
        self.layers.add(step, result, level)
        self.origins += [(module_of(result), self.layers.values[result].level)] * len(step.layers)

    def _add_output(self, output: Output, chain: list[Node]) -> None:
        require(not is_constant(chain[0]), "it does not come from the input")
        require(example(chain[0]).is_floating_point(), "it is indices, or made of them; return their sparse tensor")
        if chain[0].target is ops.sparse_to_dense.default:
            step, (fields, form) = translate(chain[0], self.links), dense_form(chain)
            step.layers[0].fields.update(fields)
            output.form.update(form)
            self._add(step, chain[0])
        if self.obstacles:
            return
        value = self.layers.values[chain[0]]
        if "sparse" in output.form:
            held, *sizes = output.parts[1:]
            require(self.links.level(held) is value.level, "its features and its indices must be of the same voxels")
            require(value.level.takes(sizes), "the model has changed its spatial_shape or its batch_size")
            output.form["keys"] = [[key, way] for key, made in output.maps.items() if (way := self._windows(made))]
        if example(chain[-1]).dtype != example(self.features).dtype:
            output.form["dtype"] = str(example(chain[-1]).dtype)
        self.layers.layers.append({"op": "output", "inputs": [value.layer], "name": output.name})
        self.origins.append(("", value.level))

    def _windows(self, arguments: list[Any]) -> list[dict[str, Any]]:
        """Those that lead from the input to a map, if any do."""
        try:
            chain = self.links.link(arguments[0], arguments[1], arguments[2:]).chain()
        except InexpressibleError:
            return []
        return [link.window for link in chain] if chain[0].source is self.root else []

    def recording(self, state: dict[str, Tensor], capacity: Callable[[Voxels], int]) -> Recording:
        """`state` is the model's state dict."""
        tensors: dict[str, Tensor] = {}
        own: dict[str, dict[str, Tensor]] = {}
        for key, node in self.layers.parameters.items():
            index, _, role = key.partition(".")
            own.setdefault(index, {})[role] = example(node).to("cpu", memory_format=torch.contiguous_format, copy=True)
        for place, (layer, (module, level)) in enumerate(zip(self.layers.layers, self.origins, strict=True)):
            if "stride" in layer or layer["op"] == "merge_rows":
                layer["capacity"] = capacity(level)
            if layer["op"].endswith("_pool"):
                layer["name"] = module or "model"
            if weights := own.get(str(place)):
                if layer["op"] == "linear":
                    weights["weight"] = weights["weight"].flatten(1)
                layer["name"] = name = _free_name(module or "model", weights, tensors, state)
                tensors |= {f"{name}.{role}": tensor for role, tensor in weights.items()}
        return Recording(self.layers.layers, tensors, self.outputs.form)


def _free_name(module: str, weights: dict[str, Tensor], taken: dict[str, Tensor], state: dict[str, Tensor]) -> str:
    """The module's path, unless loading the model's state dict would then give a tensor another meaning."""
    pairs = [(tensor, state.get(f"{module}.{role}")) for role, tensor in weights.items()]
    misleads = any(b is not None and a.shape == b.shape and not a.equal(b.to(a)) for a, b in pairs)
    names = (f"{module}#{uses}" if uses > 1 else module for uses in count(1 + misleads))
    return next(name for name in names if f"{name}.weight" not in taken)
