"""What each operator returns while it is traced. A function here takes by name the arguments that it needs."""

from collections.abc import Callable, Sequence
from itertools import compress
from math import prod
from typing import Any

import torch
from torch import Tensor, empty_like
from torch.library import get_ctx
from torch.utils._pytree import tree_leaves

from .library import ON_META, by_names, ops

Shape = Sequence[Any]
Flags = Sequence[bool]


def _indices(beside: Tensor, *shapes: Shape) -> tuple[Tensor, ...]:
    return tuple(beside.new_empty(shape, dtype=torch.int32) for shape in shapes)


def _gradients(like: Tensor, shapes: Sequence[Shape], wanted: Flags) -> list[Tensor]:
    """A backward operator returns the wanted gradients alone."""
    return [like.new_empty(shape) for shape in compress(shapes, wanted)]


def _in_sum_type(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _map(level: Tensor, kernel: Shape, **_: object) -> tuple[Tensor, ...]:
    return _indices(level, (level.shape[0], prod(kernel)), (0,))


def _strided_map(level: Tensor, kernel: Shape, **_: object) -> tuple[Tensor, ...]:
    is_empty = isinstance(level.shape[0], int) and level.shape[0] == 0
    levels = _indices(level, *[(0 if is_empty else get_ctx().new_dynamic_size(), level.shape[1])] * 2)
    return *levels, *_map(levels[0], kernel)


def _voxelize(points: Tensor, **_: object) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    return points.new_empty(made, points.shape[1]), *_indices(points, (made, 4), points.shape[:1], (made,))


def _bin_points(points: Tensor, points_per_voxel: int, **_: object) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    binned = points.new_empty(made, points_per_voxel, points.shape[1], dtype=torch.float32)
    return binned, *_indices(points, (made, 3), (made,), points.shape[:1])


def _kept_level(coords: Tensor) -> tuple[Tensor, ...]:
    made = get_ctx().new_dynamic_size()
    return _indices(coords, (made, coords.shape[1]), (made, 1), (coords.shape[0], 1))


def _point_map(coords: Tensor, positions: Tensor, **_: object) -> tuple[Tensor, ...]:
    shape = (positions.shape[0], 2 ** int(coords.shape[1] - 1))
    return *_indices(coords, shape), positions.new_empty(shape)


def _reduce_segments(feats: Tensor, starts: Tensor, kind: int, **_: object) -> tuple[Tensor, ...]:
    rows, channels = starts.shape[0] - 1, feats.shape[1]
    return feats.new_empty(rows, channels), *_indices(feats, (rows, channels if kind == 2 else 0))


def _sample_norm_backward(x: Tensor, saved: Tensor, wanted: Flags, **_: object) -> list[Tensor]:
    return _gradients(x, [x.shape], wanted) + _gradients(saved, [x.shape[1:]] * 2, wanted[1:])


def _conv(feats: Tensor, weight: Tensor, source: Tensor | None = None, **_: object) -> Tensor:
    return feats.new_empty((feats if source is None else source).shape[0], weight.shape[0])


def _conv_backward(feats: Tensor, weight: Tensor, wanted: Flags, float_gradients: bool, **_: object) -> list[Tensor]:
    like = _in_sum_type(feats) if float_gradients else feats
    return _gradients(feats, [feats.shape], wanted) + _gradients(like, [weight.shape, weight.shape[:1]], wanted[1:])


def _pool(feats: Tensor, source: Tensor, average: bool, all_ties: bool, **_: object) -> tuple[Tensor, ...]:
    rows, channels = source.shape[0], feats.shape[1]
    return feats.new_empty(rows, channels), *_indices(feats, (rows, 0 if average or all_ties else channels))


def _dense(feats: Tensor, batches: int, grid: Shape, channels_last: bool, **_: object) -> Tensor:
    if channels_last:
        return feats.new_empty(batches, *grid, feats.shape[1]).movedim(-1, 1)
    return feats.new_empty(batches, feats.shape[1], *grid)


def _batch_norm(x: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), _in_sum_type(x, 2, x.shape[1])


def _batch_norm_sums(x: Tensor) -> Tensor:
    return x.new_empty(2 * x.shape[1] + 1, dtype=torch.float64)


def _norm_backward(x: Tensor, wanted: Flags, dims: int = 1, take_sums: bool = False, **rest: Any) -> list[Tensor]:
    """The gradients of x, the weight, the bias, and for BatchNorm the residual."""
    narrow = all(rest[name] is None or rest[name].dtype == x.dtype for name in ("weight", "bias"))
    parameters = _gradients(x if narrow else _in_sum_type(x), [x.shape[-dims:]] * 2, wanted[1:])
    gradients = [*_gradients(x, [x.shape], wanted), *parameters, *_gradients(x, [x.shape], wanted[3:])]
    return [*gradients, _batch_norm_sums(x)] if take_sums else gradients


def _dyt_backward(x: Tensor, alpha: Tensor, dim: int, wanted: Flags, shift: Tensor | None, **rest: Any) -> list[Tensor]:
    shapes = (alpha.shape, [x.shape[dim]], [x.shape[dim]], () if shift is None else shift.shape)
    return ([empty_like(x)] if wanted[0] else []) + _gradients(alpha, shapes, [*wanted[1:], rest["wants_shift"]])


def token_parts(parts: Sequence[Tensor], tokens_last: bool) -> list[Tensor]:
    return [part.new_empty(part.mT.shape).mT if tokens_last else part.new_empty(part.shape) for part in parts]


def _window(parts: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    return state.new_empty(*state.shape[:2], state.shape[2] + parts[0].shape[1]), state.new_empty(state.shape)


def _window_backward(d_conv_x: Tensor, d_state_out: Tensor, dims: Shape) -> list[Tensor]:
    sequences, tokens = d_conv_x.shape[0], d_conv_x.shape[2] - d_state_out.shape[2]
    return [d_conv_x.new_empty(shape) for shape in (*((sequences, tokens, dim) for dim in dims), d_state_out.shape)]


def _new_state(parts: list[Tensor], weight: Tensor, state: Tensor | None, offsets: Tensor | None, **_: Any) -> Tensor:
    sequences = parts[0].shape[0] if offsets is None else offsets.shape[0] - 1
    return (parts[0] if state is None else state).new_empty(sequences, weight.shape[0], weight.shape[1] - 1)


def _causal_conv(parts: list[Tensor], tokens_last: bool, final_state: bool, **rest: Any) -> list[Tensor]:
    return token_parts(parts, tokens_last) + ([_new_state(parts, **rest)] if final_state else [])


def _causal_conv_backward(parts: list[Tensor], weight: Tensor, wanted: Flags, **rest: Any) -> list[Tensor]:
    d_bias = (weight if rest["bias"] is None else rest["bias"]).new_empty(weight.shape[:1])
    others = [weight.new_empty(weight.shape), d_bias, _new_state(parts, weight, **rest)]
    return (token_parts(parts, rest["tokens_last"]) if wanted[0] else []) + list(compress(others, wanted[1:]))


def _gated_delta(
    tokens: Sequence[Tensor],
    offsets: Tensor | None,
    state: Tensor | None,
    keys_first: bool,
    final_state: bool,
    **_: Any,
) -> list[Tensor]:
    q, v = tokens[0], tokens[2]
    head = (q.shape[3], v.shape[3]) if keys_first else (v.shape[3], q.shape[3])
    dtype = torch.promote_types(q.dtype, torch.float32) if state is None else state.dtype
    last = q.new_empty((q.shape[0] if offsets is None else offsets.shape[0] - 1, v.shape[2], *head), dtype=dtype)
    return [q.new_empty(v.shape), last][: 1 + final_state]


def _gated_delta_backward(tokens: Sequence[Tensor], **rest: Any) -> list[Tensor]:
    inputs = [*tokens, *(rest[name] for name in ("a_log", "dt_bias", "z", "norm_weight", "state"))]
    return [each.new_empty(each.shape) for each in inputs if each is not None]


_SHAPES: dict[str, Callable[..., Any]] = {
    "hold_level": lambda coords: _indices(coords, coords.shape)[0],
    "submanifold_map": _map,
    "strided_map": _strided_map,
    "map_onto": _map,
    "inverse_map": lambda neighbors, level, **_: _map(level, neighbors.shape[1:]),
    "plan_map": lambda neighbors, coords: _indices(neighbors, (0,))[0],
    "lookup_coordinates": lambda coords, queries: _indices(queries, queries.shape[:1])[0],
    "compare_coords": lambda coords, held: _indices(coords, (0,))[0],
    "await_changed_rows": lambda comparison: 0,
    "batches_of": lambda coords, **_: coords.new_empty(coords.shape[0], dtype=torch.int64),
    "voxelize": _voxelize,
    "bin_points": _bin_points,
    "subdivide_voxels": lambda coords, masks: _indices(coords, (made := get_ctx().new_dynamic_size(), 4), (made,)),
    "distinct_voxels": lambda coords, stride: _kept_level(coords),
    "prune_voxels": lambda level, keep: _kept_level(level),
    "list_segments": lambda segment_of, segments: _indices(segment_of, segment_of.shape, (segments + 1,)),
    "point_map": _point_map,
    "reduce_segments": _reduce_segments,
    "spread_segments": lambda feats, segment_of, **_: feats.new_empty(segment_of.shape[0], feats.shape[1]),
    "gather_rows": lambda feats, neighbors, **_: feats.new_empty(neighbors.shape[0], feats.shape[1]),
    "scatter_rows": lambda feats, rows, **_: feats.new_empty(rows, feats.shape[1]),
    "sample_norm": lambda x, starts, **_: (x.new_empty(x.shape), _in_sum_type(x, starts.shape[0] - 1, 2, x.shape[1])),
    "sample_norm_backward": _sample_norm_backward,
    "sparse_conv": _conv,
    "sparse_conv_in_parts": _conv,
    "sparse_conv_backward": _conv_backward,
    "sparse_conv_epilogue_backward": lambda d_output, wants_residual, **_: _gradients(
        d_output, [d_output.shape] * 2, (True, wants_residual)
    ),
    "fold_batch_norm": lambda output, **_: _in_sum_type(output, 2, output.shape[1]),
    "sparse_pool": _pool,
    "sparse_pool_backward": lambda d_output, in_rows, **_: d_output.new_empty(in_rows, d_output.shape[1]),
    "sparse_to_dense": _dense,
    "dense_to_sparse": lambda dense, coords: dense.new_empty(coords.shape[0], dense.shape[1]),
    "batch_norm": _batch_norm,
    "fixed_batch_norm": _batch_norm,
    "batch_norm_sums": _batch_norm_sums,
    "batch_norm_backward": _norm_backward,
    "layer_norm": lambda x, **_: x.new_empty(x.shape),
    "layer_norm_backward": _norm_backward,
    "dyt": lambda x, residual, **_: [empty_like(x) for _ in range(1 if residual is None else 2)],
    "dyt_backward": _dyt_backward,
    "recurrent_state": _window,
    "recurrent_state_backward": _window_backward,
    "causal_conv": _causal_conv,
    "causal_conv_backward": _causal_conv_backward,
    "gated_delta": _gated_delta,
    "gated_delta_backward": _gated_delta_backward,
    "adam_grad_squares": lambda grads: grads[0].new_empty((), dtype=torch.float64),
    "adam_clip": lambda squares, **_: (
        *(squares.new_empty((), dtype=torch.float32) for _ in range(2)),
        *_indices(squares, ()),
    ),
}
_IN_PLACE = (
    "adam_upd",
    "adamw",
    "adam_convert_state",
    "selective_adam",
    "causal_conv_update",
    "gated_delta_step",
    "gated_delta_prefill",
)


def _device_types(values: Any) -> set[str]:
    return {value.device.type for value in tree_leaves(values) if isinstance(value, Tensor)}


def _register(operator: str, shapes: Callable[..., Any]) -> None:
    """PyTorch also calls `shapes` in the kernel's place if any one argument is on the meta device. A real result would
    then be uninitialised memory, and a real tensor would miss its update, so both are refused."""

    def checked(**arguments: Any) -> Any:
        results, values = shapes(**arguments), list(arguments.values())
        empty = [name for name, value in arguments.items() if "meta" in _device_types(value)]
        if empty and _device_types(values if results is None else (values[0], results)) - {"meta"}:
            raise ValueError(f"{operator}: {empty[0].replace('source', 'neighbors')} {ON_META}")
        return results

    torch.library.register_fake(getattr(ops, operator).default, by_names(operator, checked))


for _operator in (*_SHAPES, *_IN_PLACE):
    _register(_operator, _SHAPES.get(_operator, lambda **_: None))
