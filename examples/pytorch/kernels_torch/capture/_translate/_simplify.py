"""Makes a graph say what it computes: no assignments in place where a value can be followed, and each map once."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from ..._ops.library import ops
from ._nodes import (
    arguments,
    constant,
    example,
    is_arithmetic,
    is_of_maps,
    item_of,
    result_of,
    storage_of,
    storages_of,
    tensors_of,
)
from ._patterns import CASTS, join_patterns
from ._rows import only_reads

_ASSERTIONS = (torch._assert_async, torch.ops.aten._assert_scalar.default)
_MAY_RETURN_INPUT = (*CASTS, "contiguous", "int", functional.dropout)
_NOT_IN_PLACE: dict[object, Any] = {
    operator.iadd: operator.add,
    operator.imul: operator.mul,
    **{f"{name}_": name for name in ("add", "mul", "relu", "sigmoid", "tanh")},
    torch.relu_: torch.relu,
}
_PLACE_OF_INPLACE = {functional.relu: 1, functional.silu: 1, functional.leaky_relu: 2}


def simplify(graph: Graph) -> set[int]:
    """Returns the storages that the graph may still write."""
    for node in list(graph.nodes):
        if node.target in _MAY_RETURN_INPUT and example(node) is example(node.args[0]) and not _drops(node):
            _replace(node, node.args[0])
    edited = _remove_assignments(graph)
    join_patterns(graph, edited)
    edits = _Edits(graph, edited)
    _merge_maps(graph, edits)
    _remove_known_assertions(graph, edits)
    for node in reversed(graph.nodes):
        if not node.users and (is_arithmetic(node) or is_of_maps(node)):
            graph.erase_node(node)
    _complete_maps(graph, edits)
    _reuse_strided_maps(graph)
    return edited


def _drops(node: Node) -> bool:
    """Dropout in place returns its input too."""
    return node.target is functional.dropout and example(node)._version > 0 and node.args[2:3] != (False,)


def _replace(node: Node, other: Any) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def _assigns(node: Node) -> bool:
    """Whether it is one of the operations in place that have a plain form."""
    if node.target in _PLACE_OF_INPLACE:
        place = _PLACE_OF_INPLACE[node.target]
        return node.kwargs.get("inplace") is True or node.args[place : place + 1] == (True,)
    if node.target not in _NOT_IN_PLACE:
        return False
    own = example(node)
    return all(isinstance(each, Tensor) and each.dtype == own.dtype for each in map(example, node.args))


def _may_write_unseen(node: Node) -> bool:
    """Operators from outside PyTorch need not count their edits."""
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(getattr(target, name)._schema.is_mutable for name in target.overloads())  # type: ignore[no-untyped-call]
    if target is ops.batch_norm.default or target in _ASSERTIONS:
        return False
    if isinstance(target, torch._ops.OpOverload):
        return bool(target._schema.is_mutable)
    return node.op.startswith("call") and example(node) is None


def _remove_assignments(graph: Graph) -> set[int]:
    """An example counts its edits. If they are all known operations on one new tensor, each can make a new value."""
    sharing: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for storage in storages_of([node]):
            sharing[storage].append(node)
    edited = storages_of(each for node in graph.nodes if _may_write_unseen(node) for each in node.all_input_nodes)
    places = {node: place for place, node in enumerate(graph.nodes)}
    for storage, nodes in sharing.items():
        versions = {each._version for node in nodes for each in tensors_of(node) if storage_of(each) == storage}
        if storage in edited or versions == {0}:
            continue
        first, *later = (node for node in nodes if isinstance(example(node), Tensor))
        is_followed = example(first)._version == len(later) and all(
            _assigns(node) and example(node) is example(first) for node in later
        )
        if not is_followed or not first.op.startswith("call"):
            edited.add(storage)
            continue
        for latest, node in zip((first, *later), later, strict=False):
            for user in [user for user in latest.users if places[user] > places[node]]:
                user.replace_input_with(latest, node)
            if node.target in _PLACE_OF_INPLACE:
                node.args = node.args[: _PLACE_OF_INPLACE[node.target]]
                node.kwargs = {name: value for name, value in node.kwargs.items() if name != "inplace"}
            else:
                node.target = _NOT_IN_PLACE[node.target]
    return edited


class _Edits:
    """Models edit indices in place, but mostly after the layers that read them."""

    def __init__(self, graph: Graph, edited: set[int]) -> None:
        self.edited = edited
        self.first: dict[int, Node] = {}  # by storage: the first node that is not known just to read it
        for node in graph.nodes:
            if not only_reads(node):
                for storage in storages_of(node.all_input_nodes) & edited:
                    self.first.setdefault(storage, node)

    def precede(self, node: Node) -> bool:
        """Whether an input of the node may have been edited by then."""
        return any(self.first[own] < node for own in storages_of(node.all_input_nodes) & self.first.keys())


def _merge_maps(graph: Graph, edits: _Edits) -> None:
    """Traced layers cannot ask whether a level is still valid, so each makes its own. Here that is known."""
    seen: dict[tuple[object, str], Node] = {}
    editable = edits.edited | storages_of(graph.output_node().all_input_nodes)
    for node in list(graph.nodes):
        holds = node.target is ops.hold_level.default
        if holds and edits.precede(node):
            continue
        if holds and (made := item_of(node.args[0], [ops.strided_map.default], 1)):
            node.target, node.args = operator.getitem, (made, 0)
        coords = example(node)[1].untyped_storage()._cdata if node.target is ops.strided_map.default else None
        if (holds or is_of_maps(node)) and coords not in editable:  # each strided layer gives indices of its own
            sizes = torch.fx.map_arg(node.args, lambda each: example(each) if is_arithmetic(each) else each)
            if (first := seen.setdefault((node.target, repr((sizes, node.kwargs))), node)) is not node:
                _replace(node, first)


def _complete_maps(graph: Graph, edits: _Edits) -> None:
    """Gives a strided map's level and its handles a node each, and has `dense` and global pooling read a level."""
    for call in graph.find_nodes(op="call_function", target=ops.strided_map.default):
        for index in {0, 2, 3} - {user.args[1] for user in call.users}:
            with graph.inserting_after(call):
                graph.call_function(operator.getitem, (call, index)).meta["example_value"] = example(call)[index]
    for node in [node for node in graph.nodes if node.target in (ops.sparse_to_dense.default, ops.global_pool.default)]:
        coords = node.args[1]
        made = item_of(coords, [ops.strided_map.default], 1)
        held = [user for user in (made or coords).users if user < node or made if _is_level_of(user, coords)]
        if held and not edits.precede(node):
            node.update_arg(1, held[0])


def _reuse_strided_maps(graph: Graph) -> None:
    """A map onto given voxels may be the strided one that made them, or the inverse of that which made its inputs."""
    for node in graph.find_nodes(op="call_function", target=ops.map_onto.default):
        source, target, *window, transposed, share_repeats = node.args
        onward, back = (item_of(level, [ops.strided_map.default], 0) for level in (target, source))
        if onward and _has_window(onward, source, window, transposed):
            for user in list(node.users):
                _replace(user, result_of(onward, 2 + constant(user.args[1])))
            graph.erase_node(node)
        elif back and _has_window(back, target, window, not transposed):
            node.target = ops.inverse_map.default
            node.args = (result_of(back, 2), result_of(back, 3), target, share_repeats)


def _has_window(call: Node, level: object, window: list[Any], transposed: object) -> bool:
    """Whether a strided map is from that level, and loses no pair to a grid."""
    given = arguments(call)
    own = [list(given[name]) for name in ("kernel", "stride", "padding", "dilation")]
    is_whole = given["grid"] is None and given["level"] is level
    return is_whole and own == list(map(list, window)) and given["transposed"] == transposed


def _is_level_of(held: Any, coords: Any) -> bool:
    made = item_of(held, [ops.strided_map.default], 0)
    if made is not None:
        return made is item_of(coords, [ops.strided_map.default], 1)
    return isinstance(held, Node) and held.target is ops.hold_level.default and held.args[0] is coords


def _remove_known_assertions(graph: Graph, edits: _Edits) -> None:
    """Of a count of rows that it is not negative, and of a layer that its key's level still has the input's indices."""
    compared: set[tuple[Any, ...]] = set()
    for node in list(graph.nodes):
        test: Any = node.args[0] if node.target in _ASSERTIONS else None
        if not isinstance(test, Node):
            continue
        first: Any = test.args[0] if test.args else None
        if (
            test.target is operator.ge
            and test.args[1] == 0
            and getattr(first, "target", 0) is torch.ops.aten.sym_size.int
        ):
            graph.erase_node(node)
        elif test.target == "all" and first.target == "eq" and len(test.users) == len(first.users) == 1:
            if not edits.precede(first) and (first.args in compared or _is_level_of(*first.args[::-1])):
                for each in (node, test, first):
                    graph.erase_node(each)
            else:
                compared.add(first.args)
