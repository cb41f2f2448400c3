"""What a graph says of a node. Each has an example of its value, which is a fake tensor or a symbol."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from ..._ops.library import by_names, ops
from .._common import InexpressibleError
from ._regrouping import joined_level, merged_level

LEVEL_MAKERS = (joined_level, merged_level)
MAP_OPERATORS = (
    *(getattr(ops, name).default for name in ("submanifold_map", "strided_map", "map_onto", "inverse_map")),
    *LEVEL_MAKERS,
)
_QUERIES = ("size", "numel", "dim", torch.ops.aten.sym_size.int, getattr)


def example(value: object) -> Any:
    return value.meta.get("example_value") if isinstance(value, Node) else value


def tensors_of(node: Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(example(node)) if isinstance(leaf, Tensor)]


def storage_of(tensor: Tensor) -> int | None:
    """Tensors that share memory have the same number."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else None


def storages_of(nodes: Iterable[Node]) -> set[int]:
    return {own for node in nodes for own in map(storage_of, tensors_of(node)) if own is not None}


def constant(value: object) -> Any:
    """A number or a flag that is the same in every call."""
    found = example(value)
    if isinstance(found, torch.SymInt) and found.node.expr.is_number:
        return int(found.node.expr)
    if not isinstance(found, bool | int | float):
        raise InexpressibleError("a size or a setting of it changes from call to call")
    return found


def hint(value: object) -> Any:
    """An integer, as it was when the graph was traced; or its formula, if it had no value then."""
    found = example(value)
    if not isinstance(found, torch.SymInt):
        return found
    return found.node.expr if found.node.hint is None else found.node.hint


def has_rows_of(first: object, second: object) -> bool:
    """Whether both are matrices, with the same rows in every call."""
    shapes: list[Any] = [getattr(example(each), "shape", ()) for each in (first, second)]
    return len(shapes[0]) == len(shapes[1]) == 2 and str(shapes[0][0]) == str(shapes[1][0])


def arguments(node: Node) -> dict[str, Any]:
    """Of one of our operators, by their names."""
    target: Any = node.target
    return dict(by_names(target._opname, dict)(*node.args, **node.kwargs))


def item_of(node: object, producers: Iterable[object], index: int) -> Node | None:
    """The call of one of `producers` whose result at `index` this node is."""
    if not isinstance(node, Node) or node.target is not operator.getitem or node.args[1] != index:
        return None
    whole = node.args[0]
    return whole if isinstance(whole, Node) and whole.target in producers else None


def result_of(call: Node, index: int) -> Node:
    """One of a call's results. A strided map has a node for each but its coordinates."""
    return next(user for user in call.users if user.args[1] == index)


def is_arithmetic(node: Node) -> bool:
    """Whether it only reads a size or a flag, or computes with sizes."""
    if node.op in ("call_method", "call_function") and node.target in _QUERIES:
        return example(node) is not None and not tensors_of(node)
    is_operator = getattr(node.target, "__module__", None) == "_operator" and node.target is not operator.setitem
    is_operator |= node.op == "call_function" and isinstance(example(node), torch.SymInt | torch.SymBool)
    return is_operator and not any(map(tensors_of, (node, *node.all_input_nodes)))


def is_of_maps(node: Node) -> bool:
    """Whether it builds a map or a level, or takes one of the results. Those read only handles, which nothing edits."""
    return node.target in MAP_OPERATORS or any(item_of(node, MAP_OPERATORS, index) for index in range(4))
