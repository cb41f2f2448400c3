"""From a model in `eval()` to the C++ network, at once or by way of a file. docs/guides/deployment.md is the guide."""

import json
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from .._ops.library import Network
from .._versions import require_capture
from ._calibration import CalibratedLayer, Calibration, Request, calibrate, request_of
from ._common import ExportError, Recording
from ._compile import compile, explain
from ._face import SparseTensor, face_of
from ._frozen import FrozenNetwork

__all__ = [
    "CalibratedLayer",
    "Calibration",
    "ExportError",
    "FrozenNetwork",
    "PointGrid",
    "compile",
    "explain",
    "export_network",
    "freeze",
    "load_network",
]

_TYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}


class PointGrid(NamedTuple):
    """How a sweep's points become a model's voxels, as in `voxelize`. Each field has three entries.

    Args:
        origin: The lowest corner of the grid.
        cell_size: On each axis.
        position: The column of the points that has each axis.
        cells: The cells that take points, if those are fewer than the `spatial_shape`.
    """

    origin: Sequence[float]
    cell_size: Sequence[float]
    position: Sequence[int] = (0, 1, 2)
    cells: Sequence[int] | None = None


def freeze(
    model: nn.Module,
    example: SparseTensor,
    *,
    precision: str | None = None,
    calibration: Iterable[SparseTensor] | None = None,
    max_error: float | None = None,
) -> FrozenNetwork:
    """The model as a C++ network for inference, with a copy of its weights.

    Args:
        model: In `eval()`. It takes one sparse tensor. `torch.export` traces it, without values.
        example: A sparse tensor with some rows. It sets the type, the device and the first capacities.
        precision: "int8" or "fp8" gives 8 bits to the layers that are faster so. The others keep the example's type.
        calibration: With `precision`: some of the model's usual inputs, from which the scales come. The progress is
            shown, and then a table of the layers, which is also the result's `calibration`.
        max_error: With `precision`: the most relative error of an output on those inputs, by default 0.05. Layers keep
            their full precision where it would be more.

    Raises:
        ValueError: With `precision`, there is no calibration input, one gives a value that is not finite, or the
            example's GPU lacks the format.
        ExportError: The model does something that a network cannot. The message names each cause and its line.
        TypeError: The example is not a sparse tensor of floating-point features.
    """
    require_capture("freeze")
    recording, report = _record(model, example, request_of(example, precision, calibration, max_error))
    frozen = FrozenNetwork(recording, _features_of(example).device, _features_of(example).dtype)
    frozen.calibration = report
    frozen._warm_up(example)
    return frozen


def _features_of(example: SparseTensor) -> torch.Tensor:
    return face_of(example, "the example").parts(example).features


def _record(model: nn.Module, example: SparseTensor, request: Request | None) -> tuple[Recording, Calibration | None]:
    from ._export import record  # which imports PyTorch's tracers, and that takes seconds

    recording = record(model, example)
    return (recording, None) if request is None else calibrate(recording, _features_of(example), request)


def export_network(
    model: nn.Module,
    example: SparseTensor,
    path: str | PathLike[str],
    *,
    points: PointGrid | None = None,
    precision: str | None = None,
    calibration: Iterable[SparseTensor] | None = None,
    max_error: float | None = None,
) -> Calibration | None:
    """Writes the model as one safetensors file, for C++ or for `load_network`.

    Args:
        model: In `eval()`. It takes one sparse tensor. `torch.export` traces it, without values.
        example: A sparse tensor with some rows. It sets the type, the device and the first capacities.
        path: A file that is there already is replaced only once the new one is whole.
        points: With it, C++ can also run the network from a sweep of points.
        precision, calibration, max_error: As in `freeze`. The file then stores the 8-bit weights and their scales.

    Returns:
        With `precision`, what calibration found.

    Raises:
        ExportError, ValueError: As in `freeze`. No file is written then.
    """
    require_capture("export_network")
    recording, report = _record(model, example, request_of(example, precision, calibration, max_error))
    if points is not None:
        if "grid" not in recording.layers[0]:
            raise ValueError("export_network: points needs an example that has a spatial_shape")
        given = {name: values for name, values in points._asdict().items() if values is not None}
        if "grid_margin" in recording.layers[0]:  # whose grid says nothing of where points may be
            given.setdefault("cells", example.spatial_shape)
        recording.layers[0] |= {name: torch.as_tensor(values).tolist() for name, values in given.items()}
    dtype = _features_of(example).dtype
    FrozenNetwork(recording, "cpu", dtype)  # refuses all that a reader would
    metadata = {
        "format": "kernels.sparse_network",
        "version": "2" if any("precision" in layer for layer in recording.layers) else "1",
        "dtype": next(name for name, known in _TYPES.items() if known == dtype),
        "layers": json.dumps(recording.layers),
        "returns": json.dumps(recording.returns),
    }
    target = Path(path).resolve()
    with TemporaryDirectory(dir=target.parent) as folder:
        written = Path(folder, "network")
        written.write_bytes(save(recording.tensors, metadata))
        written.replace(target)
    return report


def load_network(
    path: str | PathLike[str], device: torch.device | str = "cpu", dtype: torch.dtype | None = None
) -> FrozenNetwork:
    """What `freeze` would have given, from a file.

    Args:
        path: From `export_network`.
        device: Where it runs.
        dtype: What it computes in; by default, the type that was saved.

    Raises:
        ValueError: The file is damaged, of another kind or of a later version. The message names the cause.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata: Any = file.metadata() or {}
            Network.check_metadata(metadata)
            tensors = {name: _weights(file, name) for name in file.keys()}  # noqa: SIM118
        recording = Recording(_parsed(metadata, "layers"), tensors, _parsed(metadata, "returns"))
        return FrozenNetwork(recording, device, dtype or _TYPES[metadata["dtype"]])
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _weights(file: Any, name: str) -> torch.Tensor:
    """PyTorch cannot read every type. What stands in for another one is refused if a layer names it."""
    is_known = file.get_slice(name).get_dtype() in (*_TYPES, "I8", "F8_E4M3")
    tensor: torch.Tensor = (
        file.get_tensor(name).clone() if is_known else torch.empty(0, dtype=torch.uint8, device="cpu")
    )
    return tensor


def _parsed(metadata: dict[str, str], key: str) -> Any:
    try:
        return json.loads(metadata.get(key, "null"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the metadata's {key} cannot be read as JSON: {error}") from None
