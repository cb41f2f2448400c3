"""A module that runs the C++ network."""

import threading
from collections.abc import Callable
from math import nan
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.casts import autocast, is_autocast
from .._ops.library import Network
from ._common import Recording
from ._face import Parts, SparseTensor, face_of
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


def _is_alone() -> bool:
    """While one thread captures a CUDA graph, it is an error for another to wait for the GPU. tqdm's never does."""
    return sum(not type(thread).__module__.startswith("tqdm.") for thread in threading.enumerate()) == 1


class FrozenNetwork(nn.Module):
    """What `freeze` and `load_network` return: a module that gives what the model gave, with no gradient.

    It has no parameters, but its state dict holds its weights. It follows `to`, `half` and autocast, and can be copied
    and pickled. A call waits for the GPU, to learn the outputs' rows.

    Args:
        recording, device, dtype: Those two functions give them; do not construct it yourself.

    Attributes:
        calibration: What `freeze` found, if it was given a `precision`.
    """

    calibration: Any = None

    def __init__(self, recording: Recording, device: torch.device | str, dtype: torch.dtype) -> None:
        super().__init__()
        self._recording, self._like = recording, torch.empty(0, device=device, dtype=dtype)
        self._build()
        self.eval()

    def _build(self) -> None:
        layers, _, returns = self._recording
        self._networks = {self._like.dtype: self._network_like(self._like)}
        self._assemble = assembler(returns, sum(layer["op"] == "output" for layer in layers))
        self._lock = threading.Lock()
        self._versions: list[int] | None = None  # of the weights, once a state dict has shown them

    def _network_like(self, like: Tensor) -> Any:
        layers, tensors, _ = self._recording
        return Network(list(map(layer_fields, layers)) if isinstance(layers, list) else None, tensors, like).run

    def _present_versions(self) -> list[int]:
        return [tensor._version for tensor in self._recording.tensors.values()]

    def _weights(self) -> dict[str, Tensor]:
        """For a user's code, which may edit them."""
        tensors = self._recording.tensors
        if self._versions is None:
            with torch.inference_mode(False):  # whose tensors count no edits
                tensors |= {name: tensor.clone() for name, tensor in tensors.items() if tensor.is_inference()}
            self._versions = self._present_versions()
        return tensors

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self._weights().items()})

    def _load_from_state_dict(self, state: Any, prefix: str, _: Any, strict: bool, *problems: list[str]) -> None:
        missing, unexpected, errors = problems
        own = {prefix + name: tensor for name, tensor in self._weights().items()}
        missing += [key for key in own if key not in state]
        unexpected += [key for key in state if key.startswith(prefix) and key not in own]
        given = {key: tensor for key, tensor in own.items() if key in state}
        wrong = [key for key, tensor in given.items() if state[key].shape != tensor.shape]
        errors += [f"{key} must be {list(own[key].shape)}, but is {list(state[key].shape)}" for key in wrong]
        # Codes mean nothing without their scales, so no copy may convert them.
        types = {key: (own[key].dtype, state[key].dtype) for key in given}
        mixed = [key for key, (a, b) in types.items() if a != b and 1 in (a.itemsize, b.itemsize)]
        errors += [f"{key} must be {types[key][0]}, but is {types[key][1]}" for key in mixed]
        for key, tensor in () if wrong or mixed else given.items():
            tensor.copy_(state[key].detach())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FrozenNetwork":
        like = fn(self._like)
        if (like.device, like.dtype) != (self._like.device, self._like.dtype):
            self._networks, self._like = {like.dtype: self._network_like(like)}, like
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds a network of its own. pickle cannot load PyTorch's fp8 tensors, so those go as bytes."""
        state = {name: value for name, value in vars(self).items() if name not in ("_networks", "_assemble", "_lock")}
        tensors = self._recording.tensors
        fp8 = {name: own.view(torch.uint8) for name, own in tensors.items() if own.dtype == torch.float8_e4m3fn}
        return state | {"_recording": self._recording._replace(tensors=tensors | fp8), "_fp8": list(fp8)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = state["_recording"].tensors
        tensors |= {name: tensors[name].view(torch.float8_e4m3fn) for name in state.pop("_fp8", ())}
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._build()

    def _warm_up(self, example: SparseTensor) -> None:
        """Captures the CUDA graph for inputs like the example, which a later call might not be free to do."""
        face = face_of(example, "the example")
        for _ in range(2 if self._like.is_cuda else 0):
            self._run(face.parts(example), face.allows_tf32(), True)

    def _run(self, x: Parts, tf32: bool, may_capture: bool) -> Any:
        like = autocast(self._like) if is_autocast(self._like) else self._like
        with self._lock:
            if self._versions is not None and self._versions != (present := self._present_versions()):
                self._networks, self._versions = {}, present
            if like.dtype not in self._networks:
                self._networks[like.dtype] = self._network_like(like)
            run = self._networks[like.dtype]
            return run(x.indices, x.features, x.sizes[0] if x.sizes else None, x.sizes[1:], tf32, may_capture)

    def forward(self, x: SparseTensor) -> Any:
        """Runs the network.

        Args:
            x: A sparse tensor on the network's device, with any rows.

        Raises:
            ValueError: Its channels or axes differ from the example's; the model is written for another grid or
                `batch_size`; it is not of the example's library; or its features need a gradient.
            TypeError: `x` is not a sparse tensor.
        """
        face = face_of(x, "the input")
        parts = face.input_parts(x)
        if parts.features.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "the input's features need a gradient, but none passes through a frozen network: "
                "call it under torch.no_grad(), or use kernels_torch.compile to train"
            )
        return self._assemble(*self._run(parts, face.allows_tf32(), _is_alone()), x, face)
