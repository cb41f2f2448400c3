"""Brings an exported graph to the operations that the translator has. It is never run, and nothing in it is edited."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node

from ..._ops.library import ops
from .._common import InexpressibleError, require
from .._translate._nodes import example, has_rows_of, tensors_of
from .._translate._patterns import RESHAPES, aten
from .._translate._steps import ON_INDICES, affine

# Those that change nothing if the shape and the type stay.
_COPIES = (aten.clone, aten.alias, aten.detach, aten._to_copy, aten.slice, aten.expand, aten.lift_fresh_copy)
_WRITES = (aten.copy, aten.slice_scatter)  # of their second argument into their first
_INDEX_TYPES = {torch.int32, torch.int64}


def is_constant(value: object) -> bool:
    found = example(value)
    return isinstance(found, Tensor | int | float) and not isinstance(found, FakeTensor)


def _is_traced(value: object) -> bool:
    return isinstance(example(value), FakeTensor)


def remove_copies(graph: Graph) -> None:
    for node in list(graph.nodes):
        kind = getattr(node.target, "overloadpacket", None)
        if kind is aten._assert_tensor_metadata:
            graph.erase_node(node)
        elif kind in (*_COPIES, *_WRITES) or node.target in (*RESHAPES, torch.clone):
            source = node.args[kind in _WRITES]
            given, result = example(source), example(node)
            same_type = given.dtype == result.dtype or {given.dtype, result.dtype} == _INDEX_TYPES
            if same_type and (str(given.shape), given.device) == (str(result.shape), result.device):
                node.replace_all_uses_with(source)
                graph.erase_node(node)


def lower(node: Node) -> None:
    """It may insert nodes before this one. Raises InexpressibleError."""
    kind = getattr(node.target, "overloadpacket", None)
    require(all(each.is_floating_point() for each in tensors_of(node)[:1]), ON_INDICES)
    require(kind is not aten._to_copy, "a network has one type and one device; only its results may be cast")
    with node.graph.inserting_before(node):
        if kind in (aten.add, aten.sub, aten.rsub):
            _lower_sum(node, kind)
        elif kind is aten.neg:
            _make_affine(node, node.args[0], -1)
        elif kind is aten.mul and not all(map(_is_traced, node.args)):
            _make_affine(node, *node.args[:: 1 if _is_traced(node.args[0]) else -1])
        elif kind is aten.div and not _is_traced(node.args[1]) and not node.kwargs.get("rounding_mode"):
            _make_affine(node, node.args[0], 1 / _per_channel(node.args[1], node))
        elif kind in (aten.mm, aten.matmul, aten.addmm, aten.linear):
            _lower_matrix(node, kind)
        elif kind in (ops.fixed_batch_norm, ops.layer_norm) and example(node.args[0]).dim() == 2:
            for place, missing in ((1, 1), (2, 0))[: 1 + (kind is ops.fixed_batch_norm)]:
                if node.args[place] is None:
                    node.update_arg(place, _vector(node.args[0], missing))


def _per_channel(value: object, like: Any) -> Tensor:
    require(is_constant(value), "a number in it depends on the input's rows or values")
    values, features = torch.as_tensor(example(value), dtype=torch.float64), example(like)
    require(features.dim() == 2 and isinstance(features.shape[1], int), "it must be on rows of features")
    is_row = values.dim() < 2 or values.shape[:-1] == (1,)
    require(is_row and values.numel() in (1, features.shape[1]), "a constant must be the same for every row")
    return values.reshape(-1).expand(features.shape[1])


def _constant(graph: Graph, value: Tensor) -> Node:
    made = graph.placeholder("constant")
    made.meta["example_value"] = value.contiguous()
    return made


def _vector(like: Any, value: object) -> Node:
    features = example(like)
    wide = torch.promote_types(features.dtype, torch.float32)
    return _constant(like.graph, _per_channel(value, like).to(features.device, wide))


def _make_affine(node: Node, x: Any, weight: object, bias: object = 0) -> None:
    require(has_rows_of(node, x), "it must be on rows of features")
    node.target, node.args, node.kwargs = affine, (x, _vector(x, weight), _vector(x, bias)), {}


def _lower_sum(node: Node, kind: object) -> None:
    """It is a + factor * b."""
    a, b = node.args[:2][:: -1 if kind is aten.rsub else 1]
    alpha: Any = node.args[2] if len(node.args) > 2 else node.kwargs.get("alpha", 1)
    require(is_constant(alpha), "a number in it depends on the input's rows or values")
    factor = alpha if kind is aten.add else -alpha
    if not _is_traced(b):
        _make_affine(node, a, 1, factor * _per_channel(b, node))
    elif not _is_traced(a):
        _make_affine(node, b, factor, a)
    else:
        if factor != 1:
            scaled = node.graph.node_copy(node)
            _make_affine(scaled, b, factor)
            b = scaled
        node.target, node.args, node.kwargs = aten.add.Tensor, (a, b), {}


def _lower_matrix(node: Node, kind: object) -> None:
    x, weight, bias = (*node.args[1:], node.args[0]) if kind is aten.addmm else (*node.args, None)[:3]
    if not is_constant(weight) or example(weight).dim() != 2 or any(scale != 1 for scale in node.kwargs.values()):
        raise InexpressibleError("it must multiply features by a constant matrix, with no other factor")
    weight = weight if kind is aten.linear else _constant(node.graph, example(weight).T)
    node.target, node.kwargs = aten.linear.default, {}
    node.args = (x, weight, None if bias is None else _vector(node, bias))
