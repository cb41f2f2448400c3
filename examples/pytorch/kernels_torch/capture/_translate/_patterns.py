"""Puts one node in the place of several that a single layer stands for. The graph still runs, and computes the same."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from ..._ops.library import ops
from ...nn._operators import layer_norm
from ._any_rows import batch_norm
from ._nodes import example, has_rows_of, item_of, storages_of

aten = torch.ops.aten

CASTS = ("to", "float", "half", "bfloat16", "double", "type", "type_as", aten._to_copy.default)
RESHAPES = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", torch.reshape),
    *(aten.view.default, aten._unsafe_view.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default),
)
_SUMS = ("sum", torch.sum, aten.sum.dim_IntList)
_SPLITS = ("chunk", "split", torch.chunk, torch.split, aten.split.Tensor, aten.split_with_sizes.default)
_NORMS = (functional.layer_norm, ops.layer_norm.default, functional.batch_norm, batch_norm)


def sum_channels(x: Tensor, out_channels: int) -> Tensor:
    return x.unflatten(1, (out_channels, -1)).sum(2)  # type: ignore[no-untyped-call, no-any-return]


def narrow_layer_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return layer_norm(x, normalized_shape, weight, bias, eps)


def join_patterns(graph: Graph, edited: set[int]) -> None:
    for node in list(graph.nodes):
        source: Any = node.args[0] if node.args else None
        if not isinstance(source, Node) or not isinstance(example(node), Tensor):
            continue
        if node.target in _SUMS:
            _join_sum(node, source)
        elif node.target is operator.getitem and source.target in _SPLITS:
            _join_split(node, source)
        elif node.target in CASTS:
            _join_casts(node, source, edited)


def become(node: Node, function: Any, *args: Any) -> None:
    before = node.all_input_nodes
    node.op, node.target, node.args, node.kwargs = "call_function", function, args, {}
    for each in before:
        if not each.users and each.op.startswith("call"):
            node.graph.erase_node(each)


def _join_sum(node: Node, source: Node) -> None:
    """Over the last axis of [rows, channels], or of its view as [rows, groups, channels of a group]."""
    given, result = example(source), example(node)
    axis = node.kwargs.get("dim", node.args[1] if len(node.args) > 1 else None)
    axes = list(axis) if isinstance(axis, list | tuple) else [axis]
    if axes not in ([-1], [given.dim() - 1]) or result.dim() != 2 or "dtype" in node.kwargs:
        return
    whole: Any = source.args[0] if given.dim() == 3 and source.target in RESHAPES else source
    is_view = storages_of([whole]) == storages_of([source]) and example(whole).dtype == given.dtype
    if is_view and has_rows_of(node, whole) and str(result.shape[1]).isdecimal():
        become(node, sum_channels, whole, int(result.shape[1]))


def _join_split(node: Node, call: Node) -> None:
    """A part of a `chunk` or a `split` of channels."""
    whole: Any = call.args[0]
    place: Any = node.args[1]
    if call.kwargs.get("dim", call.args[2] if len(call.args) > 2 else 0) not in (1, -1) or example(whole).dim() != 2:
        return
    widths = [part.shape[1] for part in example(call)]
    if all(str(width).isdecimal() for width in widths):
        become(node, torch.narrow, whole, 1, int(sum(widths[:place])), int(widths[place]))


def _join_casts(back: Node, source: Node, edited: set[int]) -> None:
    """Features of 16 bits that go to float and back, around a norm or nothing. Our norms compute in float anyway."""
    norm = item_of(source, [ops.fixed_batch_norm.default], 0) or (source if source.target in _NORMS else None)
    wide: Any = source if norm is None else norm.args[0] if norm.args else None
    if getattr(wide, "target", None) not in CASTS or (norm and len(source.users) + len(norm.users) > 2):
        return
    narrow, result = wide.args[0], example(back)
    kinds = [(each.dtype, each.device) for each in (example(narrow), result, example(wide), example(source))]
    if result.dtype not in (torch.float16, torch.bfloat16) or storages_of([narrow, wide, source, back]) & edited:
        return
    if kinds != [(dtype, result.device) for dtype in (result.dtype, result.dtype, torch.float32, torch.float32)]:
        return
    if norm is None:
        become(back, torch.clone, narrow)
        return
    if norm.target is ops.fixed_batch_norm.default and norm.args[3] is not None:  # a residual
        return
    if norm.target is functional.layer_norm:  # which takes only parameters of the features' type
        norm.target = narrow_layer_norm
    norm.update_arg(0, narrow)
    source.meta["example_value"] = result
    back.replace_all_uses_with(source)
    back.graph.erase_node(back)
    if not wide.users:
        back.graph.erase_node(wide)
