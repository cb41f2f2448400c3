"""A module that runs the C++ network."""

from threading import Lock
from typing import Any

import torch
from torch import nn

from ..spconv import SparseConvTensor, constants
from ._graph import Recording
from ._returns import assembler


def _fields(layer: Any) -> tuple[dict[str, str], dict[str, list[float]]]:
    """A layer's words and its numbers. C++ knows what they mean."""
    if not isinstance(layer, dict):
        raise ValueError("each layer must be a JSON object")
    words, numbers = {}, {}
    for key, value in layer.items():
        items = value if isinstance(value, list) else [value]
        if isinstance(value, str):
            words[key] = value
        elif all(isinstance(item, int | float) and abs(item) < 2**53 for item in items):
            numbers[key] = [float(item) for item in items]
        else:
            raise ValueError(f"the field '{key}' must be a string, a number, or a list of numbers")
    return words, numbers


class FrozenNetwork(nn.Module):
    """Takes a SparseConvTensor of any size, and returns what the model returned, with no gradient.

    It has no parameters, and stays on its device. A call waits for the GPU, to learn the outputs' rows. From the second
    input with the same spatial_shape and batch_size, a call replays one CUDA graph.
    """

    def __init__(self, recording: Recording, device: torch.device | str, dtype: torch.dtype) -> None:
        super().__init__()
        if not isinstance(recording.layers, list):
            raise ValueError("the layers must be a JSON list")
        self._recording, self._like = recording, torch.empty(0, device=device, dtype=dtype)
        self._build()
        self.eval()

    def _build(self) -> None:
        classes: Any = torch.classes
        layers, tensors, returns = self._recording
        self._run = classes.kernels_torch.Network(list(map(_fields, layers)), tensors, self._like).run
        self._assemble = assembler(returns, sum(layer["op"] == "output" for layer in layers))
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds a network of its own."""
        return {name: value for name, value in vars(self).items() if name not in ("_run", "_assemble", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._build()

    def forward(self, x: SparseConvTensor) -> Any:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(f"the input must be a SparseConvTensor, but is {type(x).__name__}")
        with self._lock:
            values, indices, grids = self._run(
                x.indices, x.features, x.batch_size, x.spatial_shape, constants.SPCONV_ALLOW_TF32
            )
        return self._assemble(values, indices, grids, x.batch_size)
