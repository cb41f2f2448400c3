"""The layer for each of PyTorch's operators that has one.

A function here gets the operator's arguments, with those that depend on the model's input replaced by their meanings.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._graph import Dense, Graph, InexpressibleError, Meaning, Rows, Sites


def require(holds: bool, cause: str) -> None:
    if not holds:
        raise InexpressibleError(cause)


def rows_of(value: object) -> Rows:
    if not isinstance(value, Rows):
        raise InexpressibleError("it is supported only on the features of a sparse tensor")
    return value


def _constant(value: object) -> Tensor:
    if not isinstance(value, Tensor | float | int):
        raise InexpressibleError("only one of its operands may depend on the input")
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


def _per_channel(value: object, channels: int) -> Tensor:
    values = _constant(value)
    require(values.shape in ((), (1,), (channels,), (1, 1), (1, channels)), "a constant must be the same for every row")
    return values.reshape(-1).expand(channels)


def _affine(graph: Graph, x: object, weight: object = 1, bias: object = 0) -> Rows:
    rows = rows_of(x)
    factors, offsets = (_per_channel(values, rows.channels) for values in (weight, bias))
    if bool((factors == 1).all()) and not offsets.any():
        return rows
    return graph.add("affine", rows, name=graph.keep(weight=factors, bias=offsets))


def _add(graph: Graph, a: object, b: object, alpha: float = 1) -> Rows:
    if not isinstance(a, Rows):
        return _affine(graph, b, alpha, a)
    if not isinstance(b, Rows):
        return _affine(graph, a, 1, alpha * _constant(b).double())
    require((a.level, a.channels) == (b.level, b.channels), "its operands must have the same voxels and channels")
    return graph.add("add", a, _affine(graph, b, alpha))


def _activation(function: str) -> Callable[..., Rows]:
    return lambda graph, x: graph.add("activation", rows_of(x), function=function)


def _gelu(graph: Graph, x: object, approximate: str = "none") -> Rows:
    require(approximate == "none", "only the exact GELU is supported")
    return _activation("gelu")(graph, x)


def _clamp(graph: Graph, x: object, least: object = None, most: object = None) -> Rows:
    require(isinstance(least, float | int) and least == 0 and most is None, "it is supported only as a ReLU")
    return _activation("relu")(graph, x)


def _batch_norm(graph: Graph, x: object, *arguments: Any) -> Rows:
    weight, bias, mean, variance, training, _, eps = arguments
    require(not training, "it must use running statistics")
    mean, variance = _constant(mean), _constant(variance)
    weight = torch.ones_like(mean) if weight is None else _constant(weight)
    bias = torch.zeros_like(mean) if bias is None else _constant(bias)
    name = graph.keep(weight=weight, bias=bias, running_mean=mean, running_var=variance)
    return graph.add("batch_norm", rows_of(x), name=name, eps=eps)


def _then(graph: Graph, x: Rows, activation: str, slope: float) -> Rows:
    options = {"slope": slope} if activation == "leaky_relu" else {}
    return x if activation == "none" else graph.add("activation", x, function=activation, **options)


def _own_batch_norm(graph: Graph, x: object, *arguments: Any) -> Rows:
    weight, bias, residual, mean, variance, eps, activation, slope = arguments
    rows = _batch_norm(graph, x, weight, bias, mean, variance, False, 0, eps)
    return _then(graph, rows if residual is None else _add(graph, rows, residual), activation, slope)


def _layer_norm(graph: Graph, x: object, *arguments: Any) -> Rows:
    weight, bias, dims, rms, eps, activation, slope = arguments
    rows = rows_of(x)
    require(dims == 1, "it must be over the channels alone")
    weight = torch.ones(rows.channels) if weight is None else _constant(weight)
    name = graph.keep(weight=weight, bias=None if bias is None else _constant(bias))
    made = graph.add("rms_norm" if rms else "layer_norm", rows, name=name, eps=eps, bias=bias is not None)
    return _then(graph, made, activation, slope)


def _addmm(graph: Graph, bias: object, x: object, matrix: object, beta: float = 1, alpha: float = 1) -> Rows:
    require(beta == alpha == 1, "its alpha and beta must be 1")
    weight = _constant(matrix).T
    return graph.multiply("linear", rows_of(x), weight, None if bias is None else _per_channel(bias, len(weight)))


def _cat(graph: Graph, tensors: Sequence[object], dim: int = 0) -> Rows:
    parts = [rows_of(part) for part in tensors]
    require(dim in (1, -1), "only channels can be joined")
    require(len({part.level for part in parts}) == 1, "its operands must have the same voxels")
    return replace(graph.add("concat", *parts), channels=sum(part.channels for part in parts))


def _copy(graph: Graph, x: Meaning, **options: Any) -> Meaning:
    """A change of the features' type is refused later, unless the model only returns the result."""
    kinds = (
        (torch.int32, torch.int64) if isinstance(x, Sites) else (torch.half, torch.bfloat16, torch.float, torch.double)
    )
    require(options.get("dtype") in (None, *kinds), "it changes the values")
    reorders = options.get("memory_format") in (torch.channels_last, torch.channels_last_3d)
    require(not reorders, "it changes the order in memory; use dense(channels_first=False)")
    return x


def _dense(
    graph: Graph, x: object, level: object, batches: int, grid: Sequence[int], channels_last: bool, drops: bool
) -> Dense:
    rows = rows_of(x)
    require(not drops, "a network refuses rows outside its grid")
    require(level == rows.level, "its features and its indices must be of the same voxels")
    require(
        (batches, *grid) == (graph.layers[0]["batches"], *rows.level.grid),
        "the model has changed the grid or the batches",
    )
    shape = (batches, *grid, rows.channels) if channels_last else (batches, rows.channels, *grid)
    return Dense(graph.add("dense", rows, channels_last=channels_last).layer, shape)


# An operator's in-place form, whose name ends in an underscore, has the same layer.
TRANSLATIONS: dict[str, Callable[..., Meaning]] = {
    "aten::add": _add,
    "aten::sub": lambda graph, a, b, alpha=1: _add(graph, a, b, -alpha),
    "aten::rsub": lambda graph, a, b, alpha=1: _add(graph, b, a, -alpha),
    "aten::neg": lambda graph, x: _affine(graph, x, -1),
    "aten::mul": lambda graph, a, b: _affine(graph, a, b) if isinstance(a, Rows) else _affine(graph, b, a),
    "aten::div": lambda graph, a, b: _affine(graph, a, 1 / _constant(b).double()),
    "aten::relu": _activation("relu"),
    "aten::silu": _activation("silu"),
    "aten::gelu": _gelu,
    "aten::leaky_relu": lambda graph, x, slope=0.01: graph.add(
        "activation", rows_of(x), function="leaky_relu", slope=slope
    ),
    "aten::clamp": _clamp,
    "aten::clamp_min": _clamp,
    "aten::native_batch_norm": _batch_norm,
    "aten::cudnn_batch_norm": _batch_norm,
    "aten::native_layer_norm": lambda graph, x, shape, weight, bias, eps: _layer_norm(
        graph, x, weight, bias, len(shape), False, eps, "none", 0
    ),
    "aten::mm": lambda graph, x, matrix: _addmm(graph, None, x, matrix),
    "aten::addmm": _addmm,
    "aten::cat": _cat,
    "aten::clone": _copy,
    "aten::_to_copy": _copy,
    "kernels_torch::batch_norm": lambda graph, x, *_: _batch_norm(graph, x, None, None, None, None, True, 0, 0),
    "kernels_torch::fixed_batch_norm": _own_batch_norm,
    "kernels_torch::layer_norm": _layer_norm,
    "kernels_torch::sparse_to_dense": _dense,
}
