"""What a model returns, as JSON that refers to the network's outputs. See docs/reference/network_file.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..._ops.library import ops
from .._common import ExportError, require
from .._face import Face
from .._translate._nodes import constant, example, hint
from .._translate._patterns import RESHAPES, aten

_REORDERS = (aten.permute.default, aten.transpose.int)
_COPIES = (aten._to_copy.default, aten.clone.default)


@dataclass
class Output:
    """`form` is its place in the JSON. `parts` is the tensor, and for a sparse one its level, batches and grid."""

    name: str
    form: dict[str, Any]
    parts: list[Any]
    maps: dict[Any, list[Any]]  # by key: how an operator is told that map


class Outputs:
    def __init__(self, face: Face) -> None:
        self.face = face
        self.tensors: list[Output] = []
        self.form: Any = None

    def flatten(self, result: Any) -> list[Any]:
        """While the model is traced: the values that its graph must return."""
        self.form = self._describe(result, "output")
        return [value for each in self.tensors for values in (each.parts, *each.maps.values()) for value in values]

    def take(self, nodes: Iterator[Any]) -> None:
        """Puts the graph's results in the place of those values."""
        for each in self.tensors:
            for values in (each.parts, *each.maps.values()):
                values[:] = [next(nodes) for _ in values]

    def _describe(self, value: Any, name: str) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return {"value": value}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: self._describe(item, f"{name}.{key}") for key, item in value.items()}}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return {"namedtuple": self._describe(value._asdict(), name)["dict"]}
        if isinstance(value, tuple | list):
            items = [self._describe(item, f"{name}.{i}") for i, item in enumerate(value)]
            return {"tuple" if isinstance(value, tuple) else "list": items}
        if isinstance(value, Tensor):
            self.tensors.append(Output(name, {"tensor": len(self.tensors)}, [value], {}))
        elif isinstance(value, self.face.tensor):
            (features, indices, sizes), (fields, named) = self.face.parts(value), self.face.describe(value)
            parts = [features, ops.hold_level.default(indices) if sizes else indices, *sizes]
            maps = {
                key: [*made._arguments[:2], *made._arguments[2]]
                for key, made in named.items()
                if isinstance(key, str | int)
            }
            self.tensors.append(Output(name, {"sparse": len(self.tensors), **fields}, parts, maps))
        else:
            is_size = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
            what = "a number that depends on the input" if is_size else f"a {type(value).__name__}"
            raise ExportError(f"its {name} is {what}, which a network cannot return")
        return self.tensors[-1].form


def last_steps(node: Node) -> list[Node]:
    """The value that the network gives, and the nodes from there to `node`. Those cast, or rearrange a dense tensor."""
    chain = [node]
    while chain[0].target in (*_COPIES, *_REORDERS, *RESHAPES) and example(chain[0]).is_floating_point():
        source: Any = chain[0].args[0]
        if example(source).device != example(node).device:
            break
        chain.insert(0, source)
    while chain[0].target is not ops.sparse_to_dense.default and any(each.target not in _COPIES for each in chain[1:]):
        chain.pop(0)
    return chain


def dense_form(chain: list[Node]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of the dense layer that begins such a chain, and those of what is returned."""
    order, before = list(range(example(chain[0]).dim())), None
    for node in chain[1:]:
        axes: Any = node.args[1:]
        if node.target in RESHAPES:
            before = before or example(node.args[0]).shape
        require(before is None or node.target not in _REORDERS, "it reorders the axes of a reshaped tensor")
        if node.target is aten.permute.default:
            order = [order[axis] for axis in axes[0]]
        elif node.target is aten.transpose.int:
            order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
    require(order[0] == 0 and 1 in (order[1], order[-1]), "the batch must come first, and the channels second or last")
    spatial = [axis - 2 for axis in order if axis > 1]
    fields = {"channels_last": order[1] != 1} | ({} if spatial == sorted(spatial) else {"axis_order": spatial})
    if before is None:
        return fields, {}
    after = example(chain[-1]).shape
    require(after and hint(after[0]) == hint(before[0]), "it is reshaped, and no longer starts with the batch")
    return fields, {"reshape": [list(map(constant, shape[1:])) for shape in (before, after)]}
