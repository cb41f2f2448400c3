"""The levels and the maps of a graph, as the C++ network names them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.fx import Node

from ..._ops.library import ops
from ...sparse.level import Window
from .._common import InexpressibleError, require
from ._nodes import LEVEL_MAKERS, arguments, constant, example, hint, item_of, result_of
from ._regrouping import joined_level, regrouped_sizes

KINDS = {"submanifold": 0, "strided": 1, "onto": 2, "inverse": 3}  # as in kernels::map_kind

_STRIDED = [ops.strided_map.default]


@dataclass(eq=False)
class Voxels:
    """A level. It is a root unless the graph shows the strided map that made it, in a form that a network has."""

    held: Any  # its handle; for rows whose voxels the graph does not show, their features; None after global pooling
    made_by: "Link | None" = None
    hints: list[Any] | None = None  # its batches and its grid, when the graph was traced; empty without a grid
    given: tuple[Any, ...] = ()  # those, as the first operation on a root was told them

    @property
    def axes(self) -> int:
        if self.held is None:
            return 0
        return int(constant(example(self.held).shape[1])) - 1 if self.has_coords else 3

    @property
    def has_coords(self) -> bool:
        return self.held is None or not example(self.held).is_floating_point()

    @property
    def root(self) -> "Voxels":
        """Where its chain of strided maps begins."""
        return self if self.made_by is None else self.made_by.source.root

    @property
    def regrouping(self) -> Node | None:
        """The call that joins or merges other levels into it."""
        return item_of(self.held, LEVEL_MAKERS, 0)

    def takes(self, sizes: list[Any]) -> bool:
        """Whether those are its batches and its grid. The first that a root is given are."""
        hints = list(map(hint, sizes))
        if self.hints is None:
            self.hints, self.given = hints, tuple(sizes)
        return hints == self.hints


class Sizes(NamedTuple):
    """What an operation takes a level's batches and grid to be. Every call checks that."""

    level: Voxels
    values: tuple[Any, ...]


@dataclass(eq=False)
class Link:
    """A map. `call` is the node that builds it, unless it is an input of the graph."""

    kind: str
    source: Voxels
    target: Voxels
    window: dict[str, Any]  # the fields of a network file's layer
    call: Node | None
    sizes: list[Sizes] = field(default_factory=list)

    def chain(self) -> list["Link"]:
        """The maps that lead from a root to its levels, and then itself."""
        return [*ancestry(self.target if self.window.get("onto") == "coarser" else self.source), self]

    def numbers(self) -> list[int]:
        """Its window, as model_part takes one."""
        axes = self.source.axes
        defaults = {"kernel": 1, "stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
        sizes = (size for name, missing in defaults.items() for size in self.window.get(name, [missing] * axes))
        return [int(self.window.get("transposed", False)), *sizes]


def ancestry(level: Voxels) -> list[Link]:
    return [] if level.made_by is None else level.made_by.chain()


class Links:
    def __init__(self) -> None:
        self._levels: dict[Node, Voxels] = {}
        self._links: dict[Node, Link] = {}
        self._batches: dict[Voxels, Voxels] = {}

    def level(self, held: Node) -> Voxels:
        if held not in self._levels:
            self._levels[held] = Voxels(held)
            if call := item_of(held, _STRIDED, 0):
                self._describe_strided(call, self._levels[held])
            elif (call := self._levels[held].regrouping) and (first := self.sources_of(call)[0].hints):
                self._levels[held].hints = regrouped_sizes(call.target, first, call.args[1])
        return self._levels[held]

    def batches_of(self, level: Voxels) -> Voxels:
        """The rows of global pooling."""
        return self._batches.setdefault(level.root, Voxels(None))

    def sources_of(self, call: Node) -> list[Voxels]:
        """Of a call that joins or merges levels."""
        given: Any = call.args[0]
        return [self.level(each) for each in (given if call.target is joined_level else [given])]

    def link(self, source: Node, handle: Node | None, recipe: list[Any]) -> Link:
        """From the three arguments by which an operator is told its map."""
        if handle is None:
            raise InexpressibleError("its map is a tensor of the model's own")
        if handle not in self._links:
            self._links[handle] = self._describe(source, handle, list(map(constant, recipe)))
        return self._links[handle]

    def _describe(self, source: Node, handle: Node, recipe: list[int]) -> Link:
        given: list[Any]
        call = item_of(handle, [ops.submanifold_map.default], 1)
        if recipe or call:
            axes = len(recipe) // 2
            given = (
                [source, recipe[:axes], recipe[axes:-1], recipe[-1]] if call is None else [*arguments(call).values()]
            )
            require(bool(given[3]), "its map keeps repeated coordinates apart")
            level, window = self.level(given[0]), {"kernel": _constants(given[1]), "dilation": _constants(given[2])}
            return Link("submanifold", level, level, window, call)
        if call := item_of(handle, [ops.inverse_map.default], 1):
            given = [*arguments(call).values()]
            onward = self.link(given[0], given[1], [])
            is_plain = onward.kind == "strided" and onward.source is self.level(given[2]) and given[3]
            require(is_plain, "it does not lead back along a strided map")
            return Link("inverse", onward.target, onward.source, {}, call)
        if call := item_of(handle, _STRIDED, 3):
            made = self.level(result_of(call, 0)).made_by
            if made is None:
                raise InexpressibleError("its grid or its batches differ from those of the layers before it")
            return made
        if call := item_of(handle, [ops.map_onto.default], 1):
            return self._describe_onto(call)
        raise InexpressibleError("its map was built before a break in the graph")

    def _describe_onto(self, call: Node) -> Link:
        given = arguments(call)
        source, target, window = self.level(given["in_level"]), self.level(given["level"]), _window_of(given)
        require(given["share_repeats"], "its map keeps repeated coordinates apart")
        ones = [1] * source.axes
        floors = {"kernel": window["stride"], "stride": window["stride"], "padding": [0] * len(ones), "dilation": ones}
        if target is source or (source.made_by and source.made_by.source is target):
            window["onto"] = "same" if target is source else "parent"
        elif target.made_by and (target.made_by.source, target.made_by.window, target.hints) == (source, floors, []):
            window["onto"] = "coarser"
        require(
            "onto" in window and not (given["transposed"] and window["onto"] == "coarser"), "it leads onto given voxels"
        )
        return Link("onto", source, target, window, call)

    def _describe_strided(self, call: Node, made: Voxels) -> None:
        given = arguments(call)
        parent = self.level(given["level"])
        sizes, window = [] if given["grid"] is None else [given["batches"], *given["grid"]], _window_of(given)
        if not parent.takes(sizes):
            return
        if not sizes:
            window |= {"output_padding": [0] * parent.axes} if given["transposed"] else {}
            made.hints, made.made_by = [], Link("strided", parent, made, window, call)
            return
        plain = Window(**window | {"transposed": given["transposed"]}).out_grid(list(map(example, given["grid"])))
        grid = list(map(hint, plain if given["out_grid"] is None else given["out_grid"]))
        extras = [size - hint(own) for size, own in zip(grid, plain, strict=True)]
        if any(getattr(extra, "free_symbols", None) or (extra and not given["transposed"]) for extra in extras):
            return
        if given["transposed"]:
            window["output_padding"] = list(map(int, extras))
        made.hints = [hint(given["batches"]), *grid]
        made.made_by = Link("strided", parent, made, window, call, [Sizes(parent, tuple(sizes))])
        if given["out_grid"] is not None:
            made.made_by.sizes.append(Sizes(made, (given["batches"], *given["out_grid"])))


def _window_of(given: dict[str, Any]) -> dict[str, Any]:
    window = {name: _constants(given[name]) for name in ("kernel", "stride", "padding", "dilation")}
    return window | {"transposed": True} if given["transposed"] else window


def _constants(values: Any) -> list[int]:
    return list(map(constant, values))
