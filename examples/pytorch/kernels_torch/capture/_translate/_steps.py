"""The layers of the C++ network that stand for a node. A function here has the signature of what it translates."""

import operator
from collections.abc import Callable
from inspect import signature
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from ..._ops.library import ops
from ...nn._operators import eps_for
from .._common import InexpressibleError, require
from ._any_rows import batch_norm
from ._links import Link, Links, Sizes
from ._nodes import arguments, constant, example, has_rows_of, item_of
from ._patterns import aten, narrow_layer_norm, sum_channels
from ._regrouping_steps import MOST_JOINED, REGROUPINGS, global_pool
from ._step import Layer, Step

MOST_CHANNELS = 1 << 16
ON_INDICES = "a network computes only with floating-point features"


def _activation(function: str, slope: object = 0) -> list[Layer]:
    options = {"slope": constant(slope)} if function == "leaky_relu" else {}
    return [] if function == "none" else [Layer("activation", {"function": function, **options})]


def _sum_with(other: Node | None) -> list[Layer]:
    return [] if other is None else [Layer("add", {}, others=(other,))]


def _activate(function: str) -> Callable[..., Step]:
    def translate(input: Node, inplace: bool = False) -> Step:
        require(not inplace, "it works in place on a tensor that others share")
        return Step(input, _activation(function))

    return translate


def _leaky_relu(input: Node, negative_slope: float = 0.01, inplace: bool = False) -> Step:
    require(not inplace, "it works in place on a tensor that others share")
    return Step(input, _activation("leaky_relu", negative_slope))


def _gelu(input: Node, approximate: str = "none") -> Step:
    require(approximate == "none", "only the exact GELU is supported")
    return Step(input, _activation("gelu"))


def _clamp(input: Node, min: object = None) -> Step:
    require(isinstance(min, int | float) and min == 0, "it is supported only as a ReLU")
    require(not example(input).requires_grad, "its gradient at 0 is not a ReLU's")
    return Step(input, _activation("relu"))


def _add(input: Node, other: Node) -> Step:
    fits = has_rows_of(input, other) and _width(input) == _width(other)
    require(fits, "its operands must have the same rows and channels")
    return Step(input, _sum_with(other))


def _width(node: Node) -> int:
    require(getattr(example(node), "ndim", 0) == 2, "it must be on rows of features")
    return int(constant(example(node).shape[1]))


def _product(input: Node, other: Node) -> Step:
    require(has_rows_of(input, other), "its operands must have the same rows")
    narrow, wide = sorted((input, other), key=_width)
    widened = [] if _width(narrow) == _width(wide) else [Layer("repeat_channels", {"out_channels": _width(wide)})]
    return Step(narrow, [*widened, Layer("product", {}, others=(wide,))])


def _slice(input: Node, dim: int = 0, start: object = None, end: object = None, step: int = 1) -> Step:
    require(dim in (1, -1) and step in (1, None), "only a run of channels can be sliced")
    kept = range(_width(input))[slice(*(None if each is None else constant(each) for each in (start, end)))]
    require(kept, "it has no channels")
    return Step(input, [Layer("slice_channels", {"first": kept.start, "out_channels": len(kept)})], is_view=True)


def _narrow(input: Node, dim: int, start: object, length: object) -> Step:
    first = constant(start) % _width(input)
    return _slice(input, dim, first, first + constant(length))


def _index(input: Node, index: Any) -> Step:
    is_pair = isinstance(index, tuple) and len(index) == 2 and isinstance(index[1], slice)
    require(is_pair and index[0] in (slice(None), ...), "only a run of channels can be sliced")
    return _slice(input, 1, index[1].start, index[1].stop, index[1].step)


def _repeat(input: Node, repeats: object, dim: int | None = None) -> Step:
    require(dim in (1, -1) and constant(repeats) > 0, "only channels can be repeated")
    return Step(input, [Layer("repeat_channels", {"out_channels": _width(input) * constant(repeats)})])


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What an export makes of arithmetic with constants."""
    return x * weight + bias


def _cat(tensors: list[Node], dim: int = 0) -> Step:
    require(dim in (1, -1) and len(tensors) <= MOST_JOINED, "only channels, or rows with their indices, can be joined")
    return Step(tensors[0], [Layer("concat", {}, others=tuple(tensors[1:]))])


def _normalise(tensors: tuple[Any, ...], eps: object, momentum: object) -> Layer:
    require(None not in tensors, "it must have a weight, a bias and running statistics")
    named = dict(zip(("weight", "bias", "running_mean", "running_var"), tensors, strict=True))
    require(momentum is None or 0 <= constant(momentum) <= 1, "its momentum must be from 0 to 1")
    return Layer(
        "batch_norm", {"eps": constant(eps)}, named, (), None if momentum is None else float(constant(momentum))
    )


def _batch_norm(
    input: Node,
    running_mean: Node | None,
    running_var: Node | None,
    weight: Node | None = None,
    bias: Node | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Step:
    return Step(input, [_normalise((weight, bias, running_mean, running_var), eps, momentum if training else None)])


def _own_batch_norm(given: dict[str, Any], _: Links) -> Step:
    is_fixed = "mean" in given
    require(
        is_fixed or (given["momentum"] is not None and given["all_sums"] is None), "it is cumulative or synchronised"
    )
    names = ("weight", "bias", *(("mean", "variance") if is_fixed else ("running_mean", "running_var")))
    norm = _normalise(tuple(given[name] for name in names), given["eps"], given.get("momentum"))
    after = _sum_with(given["residual"]) + _activation(given["activation"], given["leaky_slope"])
    return Step(given["x"], [norm, *after], counter=given.get("batches"))


def _row_norm(op: str, dims: int, weight: Node | None, bias: Node | None, eps: object) -> Layer:
    require(dims == 1, "it must be over the channels alone")
    require(weight is not None or bias is None, "it has a bias but no weight")
    return Layer(op, {"name": "", "eps": constant(eps), "bias": bias is not None}, {"weight": weight, "bias": bias})


def _layer_norm(input: Node, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Step:
    return Step(input, [_row_norm("layer_norm", len(example(normalized_shape)), weight, bias, eps)])


def _rms_norm(input: Node, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Step:
    return Step(
        input, [_row_norm("rms_norm", len(example(normalized_shape)), weight, None, eps_for(example(input), eps))]
    )


def _own_layer_norm(given: dict[str, Any], _: Links) -> Step:
    op = "rms_norm" if given["rms"] else "layer_norm"
    norm = _row_norm(op, given["dims"], given["weight"], given["bias"], given["eps"])
    return Step(given["x"], [norm, *_activation(given["activation"], given["leaky_slope"])])


def _multiply(op: str, outs: object, weight: Node, bias: Node | None, **fields: Any) -> Layer:
    require(bias is None or str(example(bias).shape) == str(torch.Size([outs])), "its bias must be a vector")  # type: ignore[list-item]
    fields |= {"out_channels": constant(outs), "bias": bias is not None}
    return Layer(op, fields, {"weight": weight, "bias": bias})


def _pointwise(input: Node, matrix: Tensor, weight: Node, bias: Node | None, tf32: bool | None = None) -> Step:
    """`matrix` is the weight's example, as [out, in]. A convolution of one tap reads memory as [in, out]."""
    require(
        matrix.dim() == 2 and (matrix.is_contiguous() or matrix.T.is_contiguous()), "its weight must be a packed matrix"
    )
    layer = _multiply("linear" if matrix.is_contiguous() else "conv", matrix.shape[0], weight, bias)
    return Step(input, [layer], tf32=_allows_tf32(tf32))


def _allows_tf32(setting: bool | None) -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32" if setting is None else setting


def _linear(input: Node, weight: Node, bias: Node | None = None) -> Step:
    return _pointwise(input, example(weight), weight, bias)


def _addmm(input: Node | None, mat1: Node, mat2: Node) -> Step:
    require(example(mat2).dim() == 2, "its weight must be a packed matrix")
    return _pointwise(mat1, example(mat2).T, mat2, input)


def _over_map(given: dict[str, Any], links: Links, layers: Callable[[Link], list[Layer]]) -> Step:
    link = links.link(given["source"], given["handle"], given["recipe"])
    return Step(given["feats"], layers(link), link, (given["source"], given["handle"]), link.source)


def _order_of(weight: Tensor, link: Link) -> int:
    """Its number in kernels::weight_order."""
    axes = list(range(1, weight.dim() - 1))
    kernel = (link.chain()[-2] if link.kind == "inverse" else link).window["kernel"]
    is_packed = [
        weight.is_contiguous(),
        weight.permute(*axes, -1, 0).is_contiguous(),
        weight.permute(*reversed(axes), -1, 0).is_contiguous() and list(map(constant, weight.shape[1:-1])) == kernel,
    ]
    require(any(is_packed), "its weight must be packed")
    return is_packed.index(True)


def _convolution(given: dict[str, Any], links: Links) -> Step:
    require(not any(given[name] for name in ("mean", "variance", "scale", "shift")), "it has a norm of its own")
    weight, bias, groups = given["weight"], given["bias"], constant(given["groups"])
    if given["source"] is None:
        require(groups == 1 or example(weight).is_contiguous(), "its weight must be packed")
        step = _pointwise(given["feats"], example(weight).flatten(1), weight, bias, given["tf32"])
        step.layers[0].fields["groups"] = groups
    else:
        outs = example(weight).shape[0]

        def layers(link: Link) -> list[Layer]:
            one_tap = prod(link.window.get("kernel", [0])) * prod(link.window.get("stride", [1])) == 1
            require(not one_tap, "its map has one tap and no stride")
            op = "inverse_conv" if link.kind == "inverse" else "conv"
            layer = _multiply(op, outs, weight, bias, groups=groups, **link.window)
            return [layer._replace(order=_order_of(example(weight), link))]

        step = _over_map(given, links, layers)
        step.tf32 = _allows_tf32(given["tf32"])
    step.layers += _sum_with(given["residual"]) + _activation(given["activation"], given["leaky_slope"])
    return step


def _pool(given: dict[str, Any], links: Links) -> Step:
    shares_ties = given["all_ties"] and not given["average"] and example(given["feats"]).requires_grad
    require(not shares_ties, "spconv gives its gradient to every input that ties")

    def layers(link: Link) -> list[Layer]:
        require(link.kind != "inverse" and "transposed" not in link.window, "its map leads to a finer grid")
        require(link.window.get("onto", "coarser") == "coarser", "its window must be centred, or have a stride")
        return [Layer("average_pool" if given["average"] else "max_pool", {"name": "pool", **link.window})]

    return _over_map(given, links, layers)


def _dense(given: dict[str, Any], links: Links) -> Step:
    coords, sizes = given["coords"], [given["batches"], *given["grid"]]
    require(not given["drop_outside"], "it drops the rows outside its grid")
    level = links.level(coords)
    require(level.takes(sizes), "the model has changed the grid or the batches")
    layer = Layer("dense", {"channels_last": given["channels_last"]})
    return Step(given["feats"], [layer], level=level, sizes=[Sizes(level, tuple(sizes))])


_OURS: dict[object, Callable[[dict[str, Any], Links], Step]] = {
    ops.sparse_conv.default: _convolution,
    ops.sparse_pool.default: _pool,
    ops.sparse_to_dense.default: _dense,
    ops.global_pool.default: global_pool,
    ops.batch_norm.default: _own_batch_norm,
    ops.fixed_batch_norm.default: _own_batch_norm,
    ops.layer_norm.default: _own_layer_norm,
}
_WITH_MORE_RESULTS = (ops.sparse_pool.default, ops.batch_norm.default, ops.fixed_batch_norm.default)


def _spellings(name: str, translation: Callable[..., Step], overload: str = "default") -> dict[object, Any]:
    """The method, the functions and the ATen operator of that name."""
    functions = (vars(module).get(name) for module in (torch, functional, operator))
    return dict.fromkeys((name, *filter(None, functions), getattr(getattr(aten, name), overload)), translation)


_PYTORCH: dict[object, Callable[..., Step]] = {
    **_spellings("relu", _activate("relu")),
    **_spellings("silu", _activate("silu")),
    **_spellings("leaky_relu", _leaky_relu),
    **_spellings("gelu", _gelu),
    **_spellings("clamp", _clamp),
    **_spellings("clamp_min", _clamp),
    **_spellings("sigmoid", lambda input: Step(input, [Layer("sigmoid", {})])),
    **_spellings("tanh", lambda input: Step(input, [Layer("tanh", {})])),
    **_spellings("add", _add, "Tensor"),
    **_spellings("mul", _product, "Tensor"),
    **_spellings("mm", lambda input, mat2: _addmm(None, input, mat2)),
    **_spellings("matmul", lambda input, other: _addmm(None, input, other)),
    **_spellings("addmm", _addmm),
    **_spellings("linear", _linear),
    **_spellings("cat", _cat),
    **_spellings("narrow", _narrow),
    **_spellings("repeat_interleave", _repeat, "self_int"),
    torch.concat: _cat,
    aten.slice.Tensor: _slice,
    operator.getitem: _index,
    **dict.fromkeys((functional.batch_norm, batch_norm), _batch_norm),
    **dict.fromkeys((functional.layer_norm, narrow_layer_norm), _layer_norm),
    **dict.fromkeys((functional.rms_norm, torch.rms_norm), _rms_norm),
    sum_channels: lambda x, out_channels: Step(x, [Layer("sum_channels", {"out_channels": out_channels})]),
    affine: lambda x, weight, bias: Step(x, [Layer("affine", {}, {"weight": weight, "bias": bias})]),
}


def result_node(node: Node) -> Node:
    """The node with the features that `node` computes."""
    if node.target not in _WITH_MORE_RESULTS:
        return node
    users = list(node.users)
    require(len(users) == 1 and item_of(users[0], _WITH_MORE_RESULTS, 0) is node, "more than its features are used")
    return users[0]


def translate(node: Node, links: Links) -> Step:
    """Raises InexpressibleError, with the reason, if there are no layers for it."""
    if node.target in _OURS:
        step = _OURS[node.target](arguments(node), links)
    elif node.target in REGROUPINGS:
        step = REGROUPINGS[node.target](links, *node.args)
    else:
        require(node.target in _PYTORCH, "the network has no such layer")
        try:
            given = signature(_PYTORCH[node.target]).bind(*node.args, **node.kwargs)
        except TypeError:
            raise InexpressibleError("it is not supported with these arguments") from None
        step = _PYTORCH[node.target](*given.args, **given.kwargs)
    _check_types(step, example(result_node(node)))
    return step


def _is_plain(value: object, like: Tensor, dtypes: tuple[torch.dtype, ...]) -> bool:
    found = example(value)
    return type(found) in (type(like), Tensor) and found.dtype in dtypes and found.device == like.device


def _check_types(step: Step, result: Any) -> None:
    require(isinstance(result, Tensor) and result.is_floating_point(), ON_INDICES)
    require(result.device.type in ("cpu", "cuda"), "it must be on the CPU or a CUDA GPU")
    require(result.dim() != 2 or constant(result.shape[1]) <= MOST_CHANNELS, "its result has too many channels")
    for operand in step.operands:
        require(_is_plain(operand, result, (result.dtype,)), "its features and its result must have one type")
        require(0 < _width(operand) <= MOST_CHANNELS, f"its features must have 1 to {MOST_CHANNELS} channels")
    dtypes = (result.dtype, torch.promote_types(result.dtype, torch.float32))
    for tensor in step.parameters:
        require(_is_plain(tensor, result, dtypes), "its parameters must be float32, or of the features' type")
        require(example(tensor).dim() > 1 or example(tensor).is_contiguous(), "its vectors must be packed")
