"""From a recording at full precision to one with layers in 8 bits. C++ does the work; this shows it."""

import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from torch import Tensor

from .._ops.library import Calibrator, python_operators
from ._common import Recording, read_sizes
from ._face import Parts, SparseTensor, face_of
from ._frozen import layer_fields

_bar: ContextVar[Any] = ContextVar("bar")


def _show(done: int, trials: int) -> None:
    if (bar := _bar.get(None)) is not None:
        bar.total = trials
        bar.update(done - bar.n)


python_operators.define("show_progress(int done, int trials) -> ()")
python_operators.impl("show_progress", _show, "CompositeExplicitAutograd")


class CalibratedLayer(NamedTuple):
    """What became of a convolution or a linear layer.

    Args:
        name: Its module's.
        precision: "int8", "fp8", or "full" for the example's own type.
        error: The outputs' relative error with this layer alone in 8 bits, or 0 if that was not tried.
        reason: Why it has full precision.
    """

    name: str
    precision: str
    error: float
    reason: str


class Calibration(NamedTuple):
    """What calibration found. As text, it is a table.

    Args:
        layers: In the order in which they run.
        error: The norm of an output's error over the norm of that output, on all the calibration inputs together. It is
            that of the output for which this is largest.
    """

    layers: tuple[CalibratedLayer, ...]
    error: float

    def __str__(self) -> str:
        width = max(len(name) for name in ("layer", *(layer.name for layer in self.layers)))
        lines = [f"{'layer':{width}}  precision  error alone"]
        for name, precision, error, reason in self.layers:
            lines.append(f"{name:{width}}  {precision:9}  {f'{error:.2%}' if error else '':>11}  {reason}".rstrip())
        count = sum(layer.precision != "full" for layer in self.layers)
        return "\n".join([*lines, f"{count} of {len(self.layers)} layers have 8 bits; the error is {self.error:.2%}."])


class Request(NamedTuple):
    precision: str
    inputs: list[Parts]
    max_error: float


def request_of(
    example: SparseTensor, precision: str | None, calibration: Iterable[SparseTensor] | None, max_error: float | None
) -> Request | None:
    """Checks the arguments, before the model is traced. It copies each input, since a loader may reuse its memory."""
    if precision is None:
        if calibration is not None or max_error is not None:
            raise ValueError('calibration and max_error need precision="int8" or "fp8"')
        return None
    if precision not in ("int8", "fp8"):
        raise ValueError(f'precision must be "int8", "fp8" or None, but is {precision!r}')
    if calibration is not None and not (isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__")):
        raise TypeError(f"calibration must be an iterable of inputs, but is {type(calibration).__name__}")
    face, inputs = face_of(example, "the example"), []
    like = face.parts(example).features
    for place, given in enumerate(() if calibration is None else calibration):
        if face_of(given, f"calibration[{place}]") is not face:
            raise TypeError(f"calibration[{place}] must be of the example's library, but is {type(given).__name__}")
        features, indices, sizes = face.input_parts(given)
        inputs.append(Parts(features.detach().to(like.device, copy=True), indices.to(like.device, copy=True), sizes))
    if not inputs:
        raise ValueError(f'precision="{precision}" needs calibration, with one or more of the model\'s usual inputs')
    return Request(precision, inputs, Calibrator.default_max_error() if max_error is None else max_error)


def calibrate(recording: Recording, like: Tensor, request: Request) -> tuple[Recording, Calibration]:
    from tqdm import tqdm  # few programs need it, and it takes a while to import

    with tqdm(desc=f"calibrating {request.precision}", unit="trial") as bar:
        _bar.set(bar)
        tensors, reports, error = Calibrator.run(
            list(map(layer_fields, recording.layers)),
            recording.tensors,
            like,
            [each.indices for each in request.inputs],
            [each.features for each in request.inputs],
            [read_sizes(recording.layers[0], each) for each in request.inputs],
            request.precision == "fp8",
            request.max_error,
        )
    layers, found = list(recording.layers), []
    for place, name, has_codes, own_error, reason in reports:
        found.append(CalibratedLayer(name, request.precision if has_codes else "full", own_error, reason))
        if has_codes:
            layers[place] = layers[place] | {"precision": request.precision}
    report = Calibration(tuple(found), error)
    print(report)
    if not tensors:
        warnings.warn("no layer has 8 bits; the table of the calibration says why", stacklevel=4)
    return recording._replace(layers=layers, tensors=recording.tensors | tensors), report
