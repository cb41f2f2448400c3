"""Cuts a graph into parts for the C++ network, and nodes that run as they are.

It goes through the nodes in order, with at most one part open. A node that the network can express joins that part.
Any other runs before it if the two are independent, and else closes it. Maps, arithmetic on sizes, and views and
casts of parameters wait until something needs them, so that a part can do that work for its own layers.
"""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.fx import Node
from torch.utils.checkpoint import checkpoint

from .._common import InexpressibleError, require
from .._translate._links import Links, Voxels, ancestry
from .._translate._nodes import constant, example, is_arithmetic, is_of_maps, storages_of, tensors_of
from .._translate._rows import Rows
from .._translate._simplify import simplify
from .._translate._step import Step
from .._translate._steps import result_node, translate
from ._part import Part, parameter_behind

LEAST_WINDOWS, LEAST_OPERATIONS = 3, 12  # with fewer of both, a part is launched sooner one by one
MOST_NARROW_CHANNELS = 256  # wider products take longer than their launch, and cuBLAS does them well
MOST_LAYERS = 2000  # which leaves room for as many outputs


@dataclass
class Report:
    """What became of a graph's operations on tensors."""

    parts: list[list[Node]] = field(default_factory=list)
    reasons: dict[Node, str] = field(default_factory=dict)


def lowered(module: fx.GraphModule, report: Report) -> fx.GraphModule:
    """A module that computes the same."""
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:  # which only marks nodes, for Inductor
            name = node.args[0].target
            setattr(module, name, lowered(getattr(module, name), report))
            keeps_state = node.kwargs.get("preserve_rng_state", True)
            node.target, node.kwargs = _checkpoint, {"keeps_state": keeps_state}
    edited = simplify(module.graph)
    Rows(module.graph, edited).rewrite()
    return _Splitter(module, edited, report).split()


def _checkpoint(body: fx.GraphModule, *arguments: Any, keeps_state: bool) -> Any:
    """PyTorch refuses edits of the tensors that it is given. A BatchNorm edits its buffers, so it gets the rest."""
    matrices = [each for each in arguments if isinstance(each, torch.Tensor) and each.dim() > 1]
    return checkpoint(lambda *_: body(*arguments), *matrices, use_reentrant=False, preserve_rng_state=keeps_state)


def _is_view_of_input(node: Node) -> bool:
    return bool(storages_of([node]) & storages_of(each for each in node.all_input_nodes if each.op == "placeholder"))


def _multiplies(step: Step) -> bool:
    return step.layers[0].op in ("conv", "linear")


def _is_narrow(step: Step, node: Node) -> bool:
    """Whether it is a linear layer that may begin a part, as those of a detector's heads do."""
    return _multiplies(step) and all(constant(example(x).shape[1]) <= MOST_NARROW_CHANNELS for x in (step.source, node))


class _Splitter:
    def __init__(self, module: fx.GraphModule, edited: set[int], report: Report) -> None:
        self.module, self.edited, self.report = module, edited, report
        self.order = {node: place for place, node in enumerate(module.graph.nodes)}
        self.returned = storages_of(module.graph.output_node().all_input_nodes)
        self.graph, self.links = fx.Graph(), Links()
        self.copies: dict[Node, Node] = {}  # of the nodes that have their place in the new graph
        self.part: Part | None = None
        self.waiting: list[Node] = []  # views and casts of parameters, since the last change of state
        self.touched: set[int] = set()  # the open part's storages that something writes
        self.written: set[int] = set()  # and those that it writes itself

    def split(self) -> fx.GraphModule:
        last_checks = []
        for node in self.order:
            can_wait = is_of_maps(node) or (is_arithmetic(node) and not storages_of(node.all_input_nodes) & self.edited)
            if not can_wait and len(chain := parameter_behind(node)) > 1 and not storages_of(chain) & self.edited:
                self.waiting.append(node)
                continue
            if can_wait or node in self.copies or self._is_in_part(node):
                continue
            if node.target is torch.ops.aten._assert_scalar.default:
                last_checks.append(node)
            elif node.op == "output":
                self._close()
                for each in (*last_checks, node):
                    self._need(each)
            elif not node.op.startswith("call") or not self._joins(node):
                self._run_as_is(node)
        return fx.GraphModule(self.module, self.graph)

    def _is_in_part(self, node: Node) -> bool:
        return self.part is not None and node in self.part.nodes

    def _need(self, node: Node) -> None:
        """Gives a node, and those that it reads, their place."""
        if self._is_in_part(node):
            self._close()
        if node in self.copies:
            return
        for each in node.all_input_nodes:
            self._need(each)
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)

    def _run_as_is(self, node: Node) -> None:
        # An operation without any tensor is there for its effect, such as turning autocast or gradients on.
        sets_state = node.op.startswith("call") and not any(map(tensors_of, (node, *node.all_input_nodes)))
        if sets_state or storages_of(node.all_input_nodes) & self.touched:
            self._close()
        while sets_state and self.waiting:
            self._need(self.waiting.pop())
        self._need(node)

    def _joins(self, node: Node) -> bool:
        if self._counts_batches(node):
            return True
        try:
            step = translate(node, self.links)
            self._add(node, step)
        except InexpressibleError as error:
            if any(each.is_floating_point() for each in tensors_of(node)) and not _is_view_of_input(node):
                self.report.reasons[node] = str(error)
            return False
        return True

    def _counts_batches(self, node: Node) -> bool:
        """A BatchNorm's `num_batches_tracked.add_(1)`. A part adds to all of those in one launch."""
        is_count = node.target == "add_" and node.args[1:] == (1,) and not node.kwargs and not node.users
        counter: Any = node.args[0] if is_count else None
        if self.part is None or counter is None or counter.op != "placeholder" or example(counter).dtype != torch.int64:
            return False
        if (storages := storages_of([counter])) & self.touched:
            return False
        self.part.nodes[node] = None
        self.part.counters.append(counter)
        self.touched |= storages
        self.written |= storages
        return True

    def _unbuilt(self, step: Step) -> list[Node]:
        """The nodes of the step's maps and levels that have no place yet."""
        levels = [step.level, *step.other_levels] if step.level else []
        links = step.link.chain() if step.link else [link for level in levels for link in ancestry(level)]
        calls = [link.call for link in links]
        made = step.target.regrouping if step.target and step.layers[0].op != "broadcast" else None
        if made and all(len(each.users) <= 1 for each in made.users if each.args[1] == 2):  # a part gives no inverse
            calls.append(made)
        unplaced = [call for call in calls if call and call not in self.copies and not self._is_in_part(call)]
        return [node for call in unplaced for node in (call, *call.users)]

    def _add(self, node: Node, step: Step) -> None:
        reads, writes = storages_of(node.all_input_nodes), storages_of(step.writes)
        self.edited |= storages_of(step.statistics)
        require(not (step.is_view and reads & (self.edited | self.returned)), "it is a view that may be edited")
        if self.part and len(self.part.layers) > MOST_LAYERS:
            self._close()
        needs_another = self.part and step.link and not (self.part.windows and self.part.level_for(step))
        if reads & self.written or writes & self.touched or needs_another:
            self._close()
        behind = {
            each: parameter_behind(each) for each in step.parameters if each in self.waiting and each not in self.copies
        }
        behind = {each: chain for each, chain in behind.items() if not any(own in self.copies for own in chain[1:])}
        converting = [each for chain in behind.values() for each in chain[1:]]
        joining = [node, result_node(node), *converting, *self._unbuilt(step)]
        for each in dict.fromkeys(each for own in joining for each in own.all_input_nodes if each not in joining):
            if not (self._is_in_part(each) and (each in step.operands or is_of_maps(each))):
                self._need(each)
        for link in step.link.chain() if step.link else ():
            for each in link.call.users if link.call in self.copies and link.call else ():
                self._need(each)
        if self.part is None and (step.link or _is_narrow(step, node)):
            first = step.link.source if step.link else Voxels(step.source)
            self.part = Part(example(step.source), first.axes, step.tf32)
            if step.link is None:
                self.part.declare(first)
        level = None if self.part is None else self.part.level_for(step)
        if self.part is None or level is None or (step.level and not step.link and step.source not in self.part.values):
            raise InexpressibleError("it does not follow a native layer")
        require(level.has_coords or not _multiplies(step) or _is_narrow(step, node), "PyTorch's is as fast")
        self.part.nodes |= dict.fromkeys([node, result_node(node), *converting, *self._unbuilt(step)])
        for layer in step.layers:
            layer.tensors.update({name: behind[own][0] for name, own in layer.tensors.items() if own in behind})
        self.part.add(step, result_node(node), level)
        self.touched |= reads & self.edited | writes
        self.written |= writes

    def _close(self) -> None:
        part, self.part = self.part, None
        self.touched, self.written = set(), set()
        if part is None:
            return
        if part.windows < LEAST_WINDOWS and len(part.values) < LEAST_OPERATIONS:
            for node in sorted(part.nodes, key=self.order.__getitem__):
                self._need(node)
            reason = "it is in a stretch that is too short to gain"
            self.report.reasons |= dict.fromkeys(part.values, reason)
            return
        self.report.parts.append(list(part.values))
        native, arguments, results = part.finish(self.order)
        for each in arguments:
            self._need(each)
        self.module.add_submodule(name := f"native_{len(self.report.parts)}", native)
        call = self.graph.call_module(name, tuple(self.copies[each] for each in arguments))
        self.copies |= dict.fromkeys(part.nodes, call)  # nothing outside reads any but the results
        self.copies |= {node: self.graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(results)}
