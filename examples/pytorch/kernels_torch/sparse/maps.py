"""Maps as tensors, which you may index and edit, and finding rows by coordinate."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from torch import Tensor
from torch._C import _get_tracing_state
from torch.compiler import is_compiling
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.weak import WeakIdKeyDictionary

from .._ops.library import ops
from .level import Level, Map, Sizes, stamp

_handles: Any = WeakIdKeyDictionary()  # by a tensor of neighbours, or by its plan


def _remember(key: Tensor, neighbors: Tensor, handle: Tensor) -> Tensor:
    if (now := stamp(neighbors)) is not None:
        _handles[key] = (ref(neighbors), now, handle)
    return key


def _as_tensor(neighbors: Tensor, handle: Tensor, *_: object) -> Tensor:
    return _remember(neighbors, neighbors, handle)


def map_arguments(
    neighbors: Map | Tensor | None, feats: Tensor | None = None, plan: Tensor | None = None
) -> tuple[Any, ...]:
    """What an operator takes for a map. A tensor has the handle that was made for it only until it is edited."""
    if isinstance(neighbors, Map):
        if feats is not None and feats.shape[:1] != (rows := neighbors.in_level._held.shape[:1]):
            raise ValueError(f"feats must have the map's {rows[0]} input rows, but has shape {list(feats.shape)}")
        return neighbors._arguments
    if plan is not None and plan.shape != (0,):
        raise ValueError(f"plan must be the result of sparse_conv_plan, but has shape {list(plan.shape)}")
    # A trace would keep the handle as a constant, and give it other neighbours later.
    if neighbors is not None and not (is_compiling() or _get_tracing_state() or get_proxy_mode()):
        for made_for, then, handle in (_handles[key] for key in (plan, neighbors) if key in _handles):
            if made_for() is neighbors and then == stamp(neighbors):
                return neighbors, handle, ()
    return neighbors, None, ()


def submanifold_map(coords: Tensor, kernel: Sizes = 3, dilation: Sizes = 1, *, share_repeats: bool = False) -> Tensor:
    """`Level.submanifold`, as int32 of [rows, taps]: the row that each tap reads, or -1.

    Args:
        coords: Integers of [rows, 1 + axes], of any sign.
        kernel: An odd size, for all axes or for each.
        dilation: For all axes or for each.
        share_repeats: Whether a row that repeats a coordinate has its first row's neighbours, or none.

    Raises:
        ValueError: `coords` has another shape, or a size is even or out of range.
    """
    return _as_tensor(
        *Level(coords).submanifold(kernel, dilation, share_repeats=share_repeats, planned=False)._arguments
    )


def strided_map(
    coords: Tensor,
    batches: int | None,
    grid: Sequence[int] | None,
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    transposed: bool = False,
    out_grid: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """`Level.strided`, as tensors. It waits for the GPU once, and warns of rows outside the grid, which it leaves out.

    Args:
        coords: Integers of [rows, 1 + axes].
        batches: The number of batches; None without a grid.
        grid: The cells on each axis. With None, batches and cells may have any sign.
        kernel: As in `torch.nn.Conv3d`, for all axes or for each.
        stride: Likewise.
        padding: Likewise.
        dilation: Likewise.
        transposed: Takes the window of `ConvTranspose3d` instead.
        out_grid: Replaces the size of the dense result.

    Returns:
        The sorted coordinates of the outputs, and their map: int32 of [outputs, 1 + axes] and of [outputs, taps].

    Raises:
        ValueError: `coords` has another shape, or a size is out of range or is not given for each axis.
    """
    made = Level(coords, batches, grid).strided(
        kernel, stride, padding, dilation, transposed=transposed, out_grid=out_grid
    )
    return made.out_level.coords, _as_tensor(*made._arguments)


def map_onto(
    in_coords: Tensor,
    out_coords: Tensor,
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    transposed: bool = False,
    share_repeats: bool = False,
) -> Tensor:
    """`Level.onto`, as int32 of [outputs, taps]: the map of a window onto coordinates that you choose.

    Args:
        in_coords: Integers of [inputs, 1 + axes], of any sign.
        out_coords: Integers of [outputs, 1 + axes].
        kernel: As in `strided_map`.
        stride: As in `strided_map`.
        padding: As in `strided_map`.
        dilation: As in `strided_map`.
        transposed: As in `strided_map`.
        share_repeats: Whether an output that repeats a coordinate has its first row's neighbours, or none.

    Raises:
        ValueError: The coordinates differ in their axes or their device, or a size is out of range.
    """
    window, levels = (kernel, stride, padding, dilation), (Level(in_coords), Level(out_coords))
    return _as_tensor(*Level.onto(*levels, *window, transposed=transposed, share_repeats=share_repeats)._arguments)


def inverse_map(neighbors: Tensor, in_coords: Tensor, *, share_repeats: bool = False) -> Tensor:
    """The map that leads back from the outputs of a map to its inputs, as int32 of [inputs, taps].

    Args:
        neighbors: Integers of [outputs, taps].
        in_coords: The coordinates of its inputs.
        share_repeats: Whether an input that repeats a coordinate has its first row's neighbours, or none.

    Raises:
        ValueError: A tensor has another shape, or is on another device.
    """
    return _as_tensor(*ops.inverse_map(*map_arguments(neighbors)[:2], Level(in_coords)._held, share_repeats))


def sparse_conv_plan(neighbors: Tensor, coords: Tensor | None = None) -> Tensor:
    """Plans a map of your own once, for all the calls of `sparse_conv` that are given the result.

    A plan only saves time. A call plans the map again if that has been edited since, was made in inference mode, or is
    in compiled code, and if either tensor is a copy.

    Args:
        neighbors: Integers of [output rows, taps].
        coords: The coordinates of the output rows. With them, large and shuffled inputs run faster.

    Returns:
        An empty tensor that stands for the plan.

    Raises:
        ValueError: `coords` has other rows than `neighbors`, or is on another device.
    """
    return _remember(neighbors.new_empty(0), neighbors, ops.plan_map(neighbors, coords))


def lookup_coordinates(coords: Tensor, queries: Tensor) -> Tensor:
    """For each query, the lowest row of `coords` that equals it, or -1, as int32 of [queries].

    Args:
        coords: Integers of [rows, 1 + axes], of any sign.
        queries: Integers of [queries, 1 + axes].

    Raises:
        ValueError: The two differ in their axes or their device.
    """
    rows: Tensor = ops.lookup_coordinates(coords, queries)
    return rows
