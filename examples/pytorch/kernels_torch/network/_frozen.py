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
        self._like = torch.empty(0, device=device, dtype=dtype)
        classes: Any = torch.classes
        self._network = classes.kernels_torch.Network(
            list(map(_fields, recording.layers)), recording.tensors, self._like
        )
        self._assemble = assembler(recording.returns, sum(layer["op"] == "output" for layer in recording.layers))
        self._lock = Lock()
        self._launched_build = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self.eval()

    def forward(self, x: SparseConvTensor) -> Any:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(f"the input must be a SparseConvTensor, but is {type(x).__name__}")
        with self._lock:
            self._network.load(x.indices, x.features, x.batch_size, x.spatial_shape, constants.SPCONV_ALLOW_TF32)
            found = None
            while found is None:
                self._launch()
                found = self._network.finish(x.indices)
        values, indices, grids = found
        return self._assemble(values, indices, grids, x.batch_size)

    def _launch(self) -> None:
        build = self._network.builds()
        if build != self._launched_build or not self._like.is_cuda:
            self._launched_build, self._graph = build, None
            self._network.launch()
            return
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream(self._like.device)), torch.inference_mode(False):  # type: ignore[no-untyped-call]
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._network.launch()
                finally:
                    graph.capture_end()
            self._graph = graph
        self._graph.replay()
