"""Follows a model's arithmetic on its indices, for as long as each row is an affine function of one level's row.

Such a function is known from its values at 0 and at each unit vector. So every operation of that kind is also run on
small tensors that hold those, and views and edits in place then need no rules of their own.
"""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node, map_arg

from ._nodes import example, storages_of
from ._patterns import CASTS, aten

INDEX_TYPES = (torch.int32, torch.int64)
CATS = (torch.cat, torch.concat, aten.cat.default)

_COPIES = (*CASTS, "int", "long", "contiguous", "clone", "detach", torch.clone)
_WITH_A_NUMBER = (
    *(getattr(operator, prefix + name) for name in ("add", "sub", "mul") for prefix in ("", "i")),
    *(name + suffix for name in ("add", "sub", "mul") for suffix in ("", "_")),
    *(torch.add, torch.sub, torch.mul, aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor),
)
_PLACE_OF_AXIS: dict[object, int] = {
    **dict.fromkeys((*CATS, torch.stack, aten.stack.default, "unsqueeze", aten.unsqueeze.default), 1),
    **dict.fromkeys((aten.slice.Tensor, aten.select.int, aten.unbind.int), 1),
    **dict.fromkeys((aten.slice_scatter.default, aten.select_scatter.default), 2),
}


class Affine(NamedTuple):
    level: Node  # its handle
    probes: list[Any]  # the values at 0, and at a 1 in each column
    row: str = "each"  # or "largest", which has each column's largest value, or "last". Those have no axis of rows

    def terms(self) -> list[tuple[int, int, int]] | None:
        """The column, the factor and the offset of each entry of a row; or None, if one is not of a single column."""
        offsets, *others = ((probe[0] if self.row == "each" else probe).reshape(-1) for probe in self.probes)
        factors = torch.stack(others) - offsets
        if not factors.ne(0).sum(0).eq(1).all():
            return None
        return list(zip(factors.abs().argmax(0).tolist(), factors.sum(0).tolist(), offsets.tolist(), strict=True))

    def scaled_axes(self) -> dict[int, int] | None:
        """If it is indices, with the batch and then some of the level's axes, each times a scale: those, in order."""
        terms = self.terms() if self.row == "each" and self.probes[0].dim() == 2 else None
        if not terms or terms[0] != (0, 1, 0):
            return None
        scales = {column - 1: factor for column, factor, offset in terms[1:] if column and factor > 0 and not offset}
        return scales if len(scales) == len(terms) - 1 > 0 else None

    @property
    def axes(self) -> int:
        return len(self.probes) - 2

    def is_batches(self) -> bool:
        return self.row == "each" and self.probes[0].dim() == 1 and self.terms() == [(0, 1, 0)]

    def is_level(self) -> bool:
        return list((self.scaled_axes() or {}).items()) == [(axis, 1) for axis in range(self.axes)]


def indices_of(level: Node, dtype: torch.dtype) -> Affine:
    """A probe has two rows, since a single one would count as contiguous in any view."""
    columns = int(example(level).shape[1])
    units = torch.eye(columns + 1, dtype=dtype, device="cpu")[:, 1:]
    return Affine(level, [unit.repeat(2, 1) for unit in units])


def axis_of(node: Node, place: int = 1) -> Any:
    return node.kwargs.get("dim", node.args[place] if len(node.args) > place else 0)


def _moves_within_rows(node: Node, has_rows: bool) -> bool:
    """Whether it only moves entries, and each stays in its row."""
    first: Any = node.args[0]
    if node.target in _PLACE_OF_AXIS:
        tensors = (node, first[0] if isinstance(first, list | tuple) else first)
        dims = max(getattr(example(each), "ndim", 0) for each in tensors)
        axis = axis_of(node, _PLACE_OF_AXIS[node.target])
        return isinstance(axis, int) and (not has_rows or axis % dims != 0)
    if node.target not in (operator.getitem, operator.setitem, aten.index.Tensor):
        return False
    index: Any = node.args[1]
    if any(isinstance(example(each), FakeTensor) for each in _nodes_in(index)):
        return False
    if not has_rows or not isinstance(example(first), Tensor):
        return True
    if not isinstance(index, tuple | list) or len(index) != 2 or example(first).dim() != 2:
        return False
    return index[0] is None if node.target is aten.index.Tensor else index[:1] in ((slice(None),), (...,))


def followed(node: Node, known: dict[Node, Affine]) -> Affine | None:
    """What a node gives, if that is affine too. An edit in place changes the probes of its operand."""
    operands = [known[each] for each in node.all_input_nodes if each in known]
    constants = [example(each) for each in node.all_input_nodes if each not in known]
    if len({(each.level, each.row) for each in operands}) != 1:
        return None
    first, result = operands[0], example(node)
    if any(type(each) is not Tensor or each.dim() > 1 for each in constants):
        return None
    if isinstance(result, Tensor) and result.dtype not in INDEX_TYPES:
        return None
    if node.target in _COPIES:
        is_alias = storages_of([node]) == storages_of(node.all_input_nodes)
        return first._replace(probes=[probe.to(result.dtype, copy=not is_alias) for probe in first.probes])
    if node.target in _WITH_A_NUMBER:
        is_affine = sum(each in known for each in _nodes_in(node.args)) == 1 and not node.kwargs
        is_affine = is_affine and first.probes[0].dim() == result.dim()
    else:
        is_affine = _moves_within_rows(node, first.row == "each") and (
            not constants or node.target is aten.index.Tensor
        )
    probes = [_run(node, known, index) for index in range(len(first.probes)) if is_affine]
    return first._replace(probes=probes) if is_affine else None


def _nodes_in(argument: Any) -> list[Node]:
    found: list[Node] = []
    map_arg(argument, found.append)
    return found


def _run(node: Node, known: dict[Node, Affine], index: int) -> Any:
    given: Any = map_arg(
        (node.args, node.kwargs), lambda each: known[each].probes[index] if each in known else example(each).cpu()
    )
    target: Any = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
    return target(*given[0], **given[1])
