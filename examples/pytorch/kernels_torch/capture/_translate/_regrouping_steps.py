"""The layers that stand for the functions of _regrouping.py, and for global pooling."""

from typing import Any

from torch.fx import Node

from .._common import require
from ._links import Links, Sizes, Voxels
from ._regrouping import broadcast, join_rows, merge_rows
from ._step import Layer, Step

MOST_JOINED = 64


def global_pool(given: dict[str, Any], links: Links) -> Step:
    level, sizes = links.level(given["coords"]), [given["batches"], *given["grid"]]
    require(level.takes(sizes), "the model has changed the grid or the batches")
    layer = Layer("global_average" if given["average"] else "global_max", {})
    return Step(
        given["feats"], [layer], level=level, target=links.batches_of(level), sizes=[Sizes(level, tuple(sizes))]
    )


def _regrouped(source: Node, layer: Layer, target: Voxels, links: Links) -> Step:
    assert target.regrouping is not None
    first, *others = links.sources_of(target.regrouping)
    require(first.hints, "no strided layer before it has shown the grid")
    require(all(other.root is first.root for other in others), "its parts must come from the same voxels")
    sizes = [Sizes(first.root, first.root.given)] if first.root.given else []
    return Step(source, [layer], level=first, other_levels=others, target=target, sizes=sizes)


def _join(links: Links, features: list[Node], level: Any) -> Step:
    require(len(features) <= MOST_JOINED, f"at most {MOST_JOINED} tensors can be joined")
    scales = [scale for part in level.args[0].args[1] for scale in part]
    layer = Layer("join_rows", {"scales": scales}, others=tuple(features[1:]))
    return _regrouped(features[0], layer, links.level(level), links)


def _merge(links: Links, features: Node, level: Any, _: Node) -> Step:
    return _regrouped(features, Layer("merge_rows", {"axes": list(level.args[0].args[1])}), links.level(level), links)


def _broadcast(links: Links, pooled: Node, level: Node) -> Step:
    target = links.level(level)
    return Step(pooled, [Layer("broadcast", {})], level=links.batches_of(target), target=target)


REGROUPINGS: dict[object, Any] = {join_rows: _join, merge_rows: _merge, broadcast: _broadcast}
