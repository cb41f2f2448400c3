"""Finds where a model makes voxels by arithmetic on its indices, and says that with the functions of _regrouping.py."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.library import ops
from ._indices import CATS, INDEX_TYPES, Affine, axis_of, followed, indices_of
from ._nodes import MAP_OPERATORS, example, has_rows_of, is_arithmetic, is_of_maps, item_of, result_of, storages_of
from ._patterns import aten, become
from ._regrouping import broadcast, join_rows, joined_level, merge_rows, merged_level

_UNIQUES = (torch.unique, "unique", aten.unique_dim.default)
_ZEROS = ("new_zeros", torch.zeros, aten.new_zeros.default, aten.zeros.default)
_INDEX_ADDS = ("index_add_", "index_add", torch.index_add, aten.index_add.default)
_SELECTS = ("index_select", torch.index_select, aten.index_select.default)
_READERS = (ops.hold_level.default, ops.sparse_to_dense.default, ops.global_pool.default, "eq")


def only_reads(node: Node) -> bool:
    """Whether it is known neither to write its operands nor to give a view of them."""
    return node.target in _READERS or is_arithmetic(node) or is_of_maps(node)


class Rows:
    """It goes through the nodes in order, since what a tensor holds may depend on the edits so far."""

    def __init__(self, graph: Graph, edited: set[int]) -> None:
        self.graph, self.edited = graph, edited
        self.known: dict[Node, Affine] = {}
        self.arithmetic: set[Node] = set()  # the nodes that were followed
        self.joins: list[Node] = []  # the levels

    def rewrite(self) -> None:
        for node in list(self.graph.nodes):
            if not node._erased:
                self.visit(node)
        for node in list(self.graph.nodes):
            self._join_features(node)
        self._remove_unread()

    def visit(self, node: Node) -> None:
        first: Any = node.args[0] if node.args else None
        given = self.known.get(first) if isinstance(first, Node) else None
        if made := item_of(node, [ops.strided_map.default], 1):
            self.known[node] = indices_of(result_of(made, 0), torch.int32)
        elif node.target is ops.hold_level.default and given and given.is_level():
            node.replace_all_uses_with(given.level)
            self.graph.erase_node(node)
        elif node.target is ops.hold_level.default and not given and not storages_of([first]) & self.edited:
            self.known[first] = indices_of(node, example(first).dtype)
        elif found := followed(node, self.known):
            self.known[node] = found
            self.arithmetic.add(node)
        elif not (self._joins(node) or (given and self._merges(node, given)) or self._broadcasts(node)):
            self._forget_edited(node)

    def _forget_edited(self, node: Node) -> None:
        storages = storages_of(node.all_input_nodes) & self.edited
        if storages and not only_reads(node):
            self.known = {each: own for each, own in self.known.items() if not storages_of([each]) & storages}

    def _add_call(self, after: Node, function: Any, args: tuple[Any, ...], examples: list[Any]) -> list[Node]:
        """Returns the call's results. The first example is that of a level's coordinates, and gives its handle's."""
        like = examples[0]
        with like.fake_mode:
            examples = [like.new_empty(like.shape, dtype=torch.int32), *examples]
        with self.graph.inserting_before(after.next):
            call = self.graph.call_function(function, args)
            results = [self.graph.call_function(operator.getitem, (call, i)) for i in range(len(examples))]
        for node, value in zip((call, *results), (tuple(examples), *examples), strict=True):
            node.meta |= after.meta | {"example_value": value}
        return results

    def _joined(self, parts: list[Affine], like: Any) -> list[Node]:
        scales = [[(part.scaled_axes() or {}).get(axis, 1) for axis in range(part.axes)] for part in parts]
        levels = [part.level for part in parts]
        return self._add_call(max(levels), joined_level, (levels, scales), [like])

    def _joins(self, node: Node) -> bool:
        if node.target not in CATS or axis_of(node) != 0 or example(node).dtype not in INDEX_TYPES:
            return False
        parts: list[Any] = [self.known.get(each) for each in node.args[0]]  # type: ignore[union-attr, arg-type]
        if not all(part and list(part.scaled_axes() or ()) == list(range(part.axes)) for part in parts):
            return False
        level, coords = self._joined(parts, example(node))
        self.joins.append(level)
        self._stand_in(node, level, coords)
        self.arithmetic.add(node)
        return True

    def _stand_in(self, node: Node, level: Node, coords: Node) -> None:
        """A level's own coordinates are int32."""
        self.known[node] = self.known[coords] = indices_of(level, example(node).dtype)
        if example(node).dtype == torch.int32:
            node.replace_all_uses_with(coords)

    def _merges(self, node: Node, given: Affine) -> bool:
        """`unique` of rows, whose inverse only adds features to zeros."""
        scales = given.scaled_axes() if node.target in _UNIQUES else None
        if not scales or any(user.target is not operator.getitem for user in node.users):
            return False
        items: dict[Any, Node] = {}
        for user in sorted(user for user in node.users if user.users):
            if (first := items.setdefault(user.args[1], user)) is not user:
                user.replace_all_uses_with(first)
        if set(items) != {0, 1}:
            return False
        is_by_rows = node.args[1] == 0 if node.target is aten.unique_dim.default else node.kwargs.get("dim") == 0
        sums = [user for user in items[1].users if not is_arithmetic(user)]
        if not is_by_rows or node.kwargs.get("return_counts") or not all(_sums_onto(each, items) for each in sums):
            return False
        source = given.level
        if any(scale != 1 for scale in scales.values()):
            source = self._joined([given], example(source))[0]
        examples = [example(items[0]), example(items[1])]
        level, coords, inverse = self._add_call(node, merged_level, (source, list(scales)), examples)
        for each in sums:
            self._merge_features(each, source if source is not given.level else None, level, inverse)
        items[1].replace_all_uses_with(inverse)
        self._stand_in(items[0], level, coords)
        self.arithmetic |= {node, *node.users}
        return True

    def _merge_features(self, node: Node, scaled: Node | None, level: Node, inverse: Node) -> None:
        given: Any = node.args
        zeros, features = given[0], given[3]
        if scaled is not None:
            with self.graph.inserting_before(node):
                moved = self.graph.call_function(join_rows, ([features], scaled))
            moved.meta, features = dict(features.meta), moved
        if node.target == "index_add_":
            zeros.replace_all_uses_with(node, lambda user: user > node)
            self.edited -= storages_of([node]) if example(node)._version == 1 else set()
        become(node, merge_rows, features, level, inverse)

    def _broadcasts(self, node: Node) -> bool:
        index: Any = None
        if node.target in (operator.getitem, aten.index.Tensor):
            index = node.args[1][0] if isinstance(node.args[1], list) and len(node.args[1]) == 1 else node.args[1]
        elif node.target in _SELECTS and len(node.args) == 3 and node.args[1] == 0:
            index = node.args[2]
        batches = self.known.get(index) if isinstance(index, Node) else None
        if not batches or not batches.is_batches() or not _is_features(node):
            return False
        node.op, node.target, node.args = "call_function", broadcast, (node.args[0], batches.level)
        return True

    def _join_features(self, node: Node) -> None:
        """Their `cat` may come before that of their indices."""
        if node.target not in CATS or axis_of(node) != 0 or not _is_features(node) or "out" in node.kwargs:
            return
        features: Any = node.args[0]
        for level in self.joins:
            parts: Any = level.args[0].args[0]  # type: ignore[union-attr]
            if level < node and len(parts) == len(features) and all(map(has_rows_of, parts, features)):
                become(node, join_rows, list(features), level)
                return

    def _remove_unread(self) -> None:
        """An edit stays if anything that stays shares its memory."""
        unread = dict.fromkeys(node for node in self.graph.nodes if node in self.arithmetic or is_arithmetic(node))
        while unread:
            kept = [node for node in self.graph.nodes if node not in unread]
            read = {each for node in kept for each in node.all_input_nodes}
            given = {node for node in kept if node.op == "placeholder"}
            visible = storages_of(node for node in read | given if node.target not in MAP_OPERATORS) & self.edited
            needed = [node for node in unread if node in read or storages_of(_written_by(node)) & visible]
            if not needed:
                break
            for node in needed:
                del unread[node]
        for node in sorted(unread, reverse=True):
            self.graph.erase_node(node)


def _written_by(node: Node) -> list[Any]:
    return [node.args[0] if node.target is operator.setitem else node]


def _is_features(node: Node) -> bool:
    return getattr(example(node), "ndim", 0) == 2 and bool(example(node).is_floating_point())


def _sums_onto(node: Node, items: dict[Any, Node]) -> bool:
    if node.target not in _INDEX_ADDS or node.kwargs or node.args[1:3] != (0, items[1]) or not _is_features(node):
        return False
    zeros: Any = node.args[0]
    is_fresh = zeros.target in _ZEROS and all(user >= node for user in zeros.users) and zeros is not node.args[3]
    return is_fresh and has_rows_of(zeros, items[0]) and not zeros.kwargs.get("requires_grad")
