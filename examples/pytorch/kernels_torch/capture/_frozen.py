"""A module that runs the C++ network."""

from math import nan
from threading import Lock
from typing import Any

import torch
from torch import nn

from .._ops.library import Network
from ._face import SparseTensor, face_of
from ._graph import Recording
from ._returns import assembler


def layer_fields(layer: Any) -> tuple[dict[str, str], dict[str, list[float]]] | None:
    """A layer's words and its numbers, as in kernels::layer_description. C++ checks them."""
    if not isinstance(layer, dict):
        return None
    words = {key: value for key, value in layer.items() if isinstance(value, str)}
    lists = {key: value if isinstance(value, list) else [value] for key, value in layer.items() if key not in words}
    return words, {key: list(map(_number, items)) for key, items in lists.items()}


def _number(item: object) -> float:
    return float(max(min(item, 2**64), -(2**64))) if isinstance(item, int | float) else nan


class FrozenNetwork(nn.Module):
    """What `freeze` and `load_network` return: a module that gives what the model gave, with no gradient.

    It has no parameters, stays on its device, and can be copied and pickled. A call waits for the GPU, to learn the
    outputs' rows. From the second input with the same `spatial_shape` and `batch_size`, a call replays one CUDA graph.

    Args:
        recording, device, dtype: Those two functions give them; do not construct it yourself.
    """

    def __init__(self, recording: Recording, device: torch.device | str, dtype: torch.dtype) -> None:
        super().__init__()
        self._recording, self._like = recording, torch.empty(0, device=device, dtype=dtype)
        self._build()
        self.eval()

    def _build(self) -> None:
        layers, tensors, returns = self._recording
        self._run = Network(
            list(map(layer_fields, layers)) if isinstance(layers, list) else None, tensors, self._like
        ).run
        self._assemble = assembler(returns, sum(layer["op"] == "output" for layer in layers))
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds a network of its own."""
        return {name: value for name, value in vars(self).items() if name not in ("_run", "_assemble", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._build()

    def forward(self, x: SparseTensor) -> Any:
        """Runs the network.

        Args:
            x: A sparse tensor on the network's device, with any rows and `batch_size`.

        Raises:
            ValueError: Its channels or axes differ from the example's, or the model is written for another grid.
            TypeError: `x` is not a sparse tensor.
        """
        face = face_of(x, "the input")
        with self._lock:
            outputs = self._run(x.indices, x.features, x.batch_size, x.spatial_shape, face.allows_tf32())
        return self._assemble(*outputs, x.batch_size, face.tensor)
