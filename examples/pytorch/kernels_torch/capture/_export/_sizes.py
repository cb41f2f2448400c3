"""Finds where a model reads its grid and its batches from its indices, or makes their batches anew from offsets."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..._ops.library import ops
from .._common import ExportError
from .._translate._indices import Affine, axis_of, indices_of
from .._translate._nodes import arguments, example, hint
from .._translate._patterns import RESHAPES, aten
from .._translate._rows import Rows

_ITEMS = (aten._local_scalar_dense.default, aten.item.default)
_FILLS = (aten.scalar_tensor.default, aten.full.default, aten.new_full.default)
_TAKE_SIZES = (ops.strided_map.default, ops.sparse_to_dense.default, ops.global_pool.default)


class ReadSizes(Rows):
    """Of a graph from `trace`, whose second result is the input's level."""

    def __init__(self, graph: Graph, edited: set[int]) -> None:
        super().__init__(graph, edited)
        returned: Any = graph.output_node().args[0]
        self.root, self.batches = returned[1:3]
        self.counted: dict[Node, str] = {}  # "counts" of each batch's rows, or their running sums, which are "offsets"
        self.symbols: dict[Any, tuple[int, int, str]] = {}  # a column, what is added to it, and as in Affine.row
        self.needs_order = self.has_one_batch = False

    def visit(self, node: Node) -> None:
        first: Any = node.args[0] if node.args else None
        given = self.known.get(first) if isinstance(first, Node) else None
        if given and given.level is self.root and (found := _reduced(node, given)):
            self.known[node] = found
        elif given and given.level is self.root and node.target in _ITEMS:
            for column, factor, offset in given.terms() or ():
                if factor == 1 and (given.row == "largest" or (given.row, column) == ("last", 0)):
                    self.symbols[hint(node)] = (column, offset, given.row)
        elif kind := self._counting(node, first, given):
            self.counted[node] = kind
        elif self._repeats_batches(node):
            self.needs_order = True
            whole = indices_of(self.root, example(node).dtype)
            self.known[node] = whole._replace(probes=[probe[:, 0] for probe in whole.probes])
        else:
            super().visit(node)

    def _counting(self, node: Node, first: Any, given: Affine | None) -> str | None:
        if node.target is aten.bincount.default and given and given.level is self.root and given.is_batches():
            return "counts" if node.args[1:2] in ((), (None,)) and "weights" not in node.kwargs else None
        if node.target in _FILLS and not example(node).is_floating_point():
            is_all = example(node).numel() == 1 and str(example(node.args[-1])) == str(example(self.root).shape[0])
            return "all" if is_all else None
        source = first[0] if node.target is aten.stack.default and len(first) == 1 else first
        kind = self.counted.get(source) if isinstance(source, Node) else None
        if kind == "all" and node.target in (aten.stack.default, aten.cumsum.default, *RESHAPES):
            return kind
        if kind == "counts" and node.target is aten.cumsum.default:
            return "offsets"
        if kind in ("offsets", "all") and node.target is aten.diff.default and _starts_from_zero(node):
            return "counts" if kind == "offsets" else kind
        return None

    def _repeats_batches(self, node: Node) -> bool:
        """Each batch's number, as often as it has rows."""
        if node.target not in (aten.repeat_interleave.Tensor, aten.repeat_interleave.self_Tensor):
            return False
        given: Any = node.args
        numbers, counts = (None, given[0]) if node.target is aten.repeat_interleave.Tensor else given[:2]
        if self.counted.get(counts) == "all" and (numbers is None or _is_zero(numbers)):
            self.has_one_batch = True
            return True
        return self.counted.get(counts) == "counts" and (numbers is None or numbers.target is aten.arange.default)

    def describe(self, given: list[Any], of_outputs: list[list[Any]]) -> tuple[dict[str, Any], list[Any]]:
        """The input layer's fields for what the model reads, and the batches and the grid that the input then has.

        `given` are those of the caller's tensor. `of_outputs` has the level and the sizes of each sparse output.
        """
        if self.has_one_batch and self.batches != 1:
            raise ExportError("the model cannot be exported: it puts all rows in one batch, but the example has more")
        uses = [arguments(node) for node in self.graph.nodes if node.target in _TAKE_SIZES]
        found = [[use.get("level") or use["coords"], use["batches"], *use["grid"]] for use in uses if use["grid"]]
        own = next((sizes for level, *sizes in found + of_outputs if level is self.root), given)
        batches, *grid = (self._margin(size, column) for column, size in enumerate(own))
        counts_batches = batches is not None and batches[0] == 1
        margins = [axis[0] for axis in grid if axis and axis[0] > 0]
        fields = {
            "grid_margin": margins if len(margins) == len(grid) else None,
            "reads_batches": counts_batches and not self.has_one_batch,
            "sorted_batches": self.needs_order or batches == (1, "last"),
        }
        sizes = [(own if counts_batches else given)[0], *(own if fields["grid_margin"] else given)[1:]]
        return {name: value for name, value in fields.items() if value}, sizes

    def _margin(self, size: Any, column: int) -> tuple[int, str] | None:
        """By how much it exceeds that column's largest or last value."""
        for symbol, (own, offset, row) in self.symbols.items():
            if own == column and (excess := hint(size) - symbol).is_Integer:
                return int(excess) + offset, row
        return None


def _is_zero(node: object) -> bool:
    return type(example(node)) is torch.Tensor and example(node).tolist() == [0]


def _starts_from_zero(diff: Node) -> bool:
    given = dict(zip(("self", "n", "dim", "prepend", "append"), diff.args, strict=False)) | diff.kwargs
    return bool(given.get("n", 1) == 1) and not given.get("append") and _is_zero(given.get("prepend"))


def _reduced(node: Node, given: Affine) -> Affine | None:
    """The largest or the last of the rows. A maximum passes only through functions that rise with one column."""
    if given.row != "each":
        return None
    if node.target is aten.select.int and node.args[1:] == (0, -1):
        return Affine(given.level, [probe[0] for probe in given.probes], "last")
    dims = given.probes[0].dim()
    is_over_rows = node.target in (aten.max.dim, aten.amax.default) and axis_of(node) in (0, [0], -dims, [-dims])
    is_over_all = node.target in (aten.max.default, aten.amax.default) and len(node.args) == 1 and dims == 1
    if not (is_over_rows or is_over_all) or any(factor < 0 for _, factor, _ in given.terms() or [(0, -1, 0)]):
        return None
    if node.target is aten.max.dim and any(user.args[1] == 1 and user.users for user in node.users):
        return None  # the places of the maxima
    target: Any = node.target
    return Affine(given.level, [target(probe, *node.args[1:], **node.kwargs) for probe in given.probes], "largest")
