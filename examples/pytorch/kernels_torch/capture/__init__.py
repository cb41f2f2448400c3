"""From a model in `eval()` to the C++ network, at once or by way of a file. docs/deployment.md is the guide."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from ..spconv import SparseConvTensor
from ._frozen import FrozenNetwork
from ._graph import ExportError, Recording
from ._trace import record

__all__ = ["ExportError", "FrozenNetwork", "PointGrid", "export_network", "freeze", "load_network"]

_FORMAT = "kernels.sparse_network"
_TYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}


class PointGrid(NamedTuple):
    """How a sweep's points become the model's voxels, as in `voxelize`. Each field has three entries."""

    origin: Sequence[float]
    cell_size: Sequence[float]
    position: Sequence[int] = (0, 1, 2)  # the channel of each axis
    cells: Sequence[int] | None = None  # if fewer than the spatial_shape; points beyond are dropped


def freeze(model: nn.Module, example: SparseConvTensor) -> FrozenNetwork:
    """The model as a C++ network, with a copy of its weights, on the device and in the type of the example."""
    return FrozenNetwork(record(model, example), example.features.device, example.features.dtype)


def export_network(
    model: nn.Module, example: SparseConvTensor, path: str | PathLike[str], *, points: PointGrid | None = None
) -> None:
    """Writes the model as one safetensors file. With `points`, C++ can also run it from a sweep.

    A file that is already at `path` is replaced only once the new one is whole.
    """
    recording = record(model, example)
    if points is not None:
        given = {name: values for name, values in points._asdict().items() if values is not None}
        recording.layers[0] |= {name: torch.as_tensor(values).tolist() for name, values in given.items()}
    dtype = example.features.dtype
    FrozenNetwork(recording, "cpu", dtype)  # refuses all that a reader would
    metadata = {
        "format": _FORMAT,
        "version": "1",
        "dtype": next(name for name, known in _TYPES.items() if known == dtype),
        "layers": json.dumps(recording.layers),
        "returns": json.dumps(recording.returns),
    }
    target = Path(path).resolve()
    with TemporaryDirectory(dir=target.parent) as folder:
        written = Path(folder, "network")
        written.write_bytes(save(recording.tensors, metadata))
        written.replace(target)


def load_network(
    path: str | PathLike[str], device: torch.device | str = "cpu", dtype: torch.dtype | None = None
) -> FrozenNetwork:
    """What `freeze` would have given, from a file. It computes in `dtype`, or else in the type that was saved."""
    try:
        with safe_open(path, "pt") as file:
            metadata: Any = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise ValueError("the file has tensors but no layers; export_network writes both")
            if metadata.get("version") != "1":
                raise ValueError(f"the file has the version {metadata.get('version')!r}, but this release reads only 1")
            if metadata.get("dtype") not in _TYPES:
                raise ValueError("the dtype must be F16, BF16, F32 or F64")
            tensors = {name: _weights(file, name) for name in file.keys()}  # noqa: SIM118
        recording = Recording(_parsed(metadata, "layers"), tensors, _parsed(metadata, "returns"))
        return FrozenNetwork(recording, device, dtype or _TYPES[metadata["dtype"]])
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _weights(file: Any, name: str) -> torch.Tensor:
    """PyTorch cannot read every type. What stands in for another one is refused if a layer names it."""
    is_float = file.get_slice(name).get_dtype() in _TYPES
    tensor: torch.Tensor = (
        file.get_tensor(name).clone() if is_float else torch.empty(0, dtype=torch.uint8, device="cpu")
    )
    return tensor


def _parsed(metadata: dict[str, str], key: str) -> Any:
    try:
        return json.loads(metadata.get(key, "null"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the metadata's {key} cannot be read as JSON: {error}") from None
