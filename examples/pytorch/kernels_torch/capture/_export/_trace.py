"""Has torch.export trace a model on an input whose sizes have no values, so that a branch on one is an error."""

import random
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from copy import copy
from functools import partial
from io import StringIO
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental import proxy_tensor, symbolic_shapes

from ..._ops.library import ops
from .._common import ExportError, own_line
from .._face import Face, Parts, SparseTensor
from ._builtins import NeedsIntError, symbolic_builtins
from ._calls import Calls, assume


class Fixed(NamedTuple):
    """The sizes that are the example's, and no symbols."""

    grid: bool
    batches: bool


def _state_of(model: nn.Module) -> dict[str, Tensor]:
    return dict((*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)))


class _Harness(nn.Module):
    """Makes an input from symbols, and calls the model."""

    builtins: Callable[[], Any]  # gives the context in which it does so

    def __init__(self, model: nn.Module, example: Parts, face: Face, fixed: Fixed, finish: Callable[[Any], list[Any]]):
        super().__init__()
        self._traced, self.example, self.face, self.fixed, self.finish = model, example, face, fixed, finish
        own = {name: tensor.detach().clone() for name, tensor in _state_of(model).items()}
        self.state: Callable[[], dict[str, Tensor]] = lambda: own  # a copy, where export does not look

    def forward(self, sizes: Tensor, like: Tensor) -> list[Any]:
        example, fixed = self.example, self.fixed
        rows, *own = symbols = sizes.tolist()
        for symbol in symbols:
            assume(symbol > 0)
        own = [*(example.sizes if fixed.batches else own)[:1], *(example.sizes if fixed.grid else own)[1:]]
        features = like.new_empty(rows, example.features.shape[1])
        indices = like.new_empty(rows, example.indices.shape[1], dtype=example.indices.dtype)
        given = [features, ops.hold_level.default(indices), *own]
        result, calls = self._call(self.face.new_input(Parts(features.clone(), indices.clone(), own)))
        returned = self.finish(result)
        with proxy_tensor.disable_proxy_modes_tracing(), rows.node.shape_env.ignore_fresh_unbacked_symbols():
            if self._call(self.face.new_input(Parts(features.clone(), indices.clone(), own)))[1] != calls:
                raise ExportError("its second call differs from its first, so it keeps state or draws random numbers")
        return [*given, *returned]

    def _call(self, x: SparseTensor) -> tuple[Any, list[list[Any]]]:
        own, fakes = self.state(), _state_of(self._traced)
        versions = {name: (fake._version, own[name]._version) for name, fake in fakes.items()}
        values = {id(fake): own[name] for name, fake in fakes.items()}
        with _none_caught() as errors, Calls(values, errors) as calls, self.builtins():
            result = self._traced(x)
        for name, fake in fakes.items():
            if versions[name] != (fake._version, own[name]._version):
                raise ExportError(f"it changes its '{name}' in each call")
        if any(tensor._version != version for tensor, version in calls.read):
            raise ExportError("it edits a constant that it has used")
        return result, calls.made


def trace(model: nn.Module, example: Parts, face: Face, fixed: Fixed, finish: Callable[[Any], list[Any]]) -> fx.Graph:
    """A graph with no edits in place. A node's example is a real tensor if it is a constant.

    It returns the input's features, its level, any batches and grid, and then `finish` of the model's result.
    """
    needing_int: list[dict[str, Any]] = []
    harness = _Harness(model, example, face, fixed, finish)
    harness.builtins = partial(symbolic_builtins, needing_int)
    while True:
        try:
            return _traced(harness, model, example)
        except ExportError as error:
            cause = error.__cause__
            if not isinstance(cause, NeedsIntError) or any(names is cause.names for names in needing_int):
                raise
            needing_int.append(cause.names)


def _traced(harness: _Harness, model: nn.Module, example: Parts) -> fx.Graph:
    before = _random_state()
    sizes = torch.ones(1 + len(example.sizes), dtype=torch.int64, device="cpu")
    no_addresses = torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False)
    with _as_export_errors(), _quietly(), _restored(model), no_addresses, fx.traceback.preserve_node_meta():
        program = torch.export.export(harness, (sizes, example.features.new_empty(0)), strict=False)
        if _random_state() != before:
            raise ExportError("it draws random numbers")
        program = program.run_decompositions({})
    values = {f"_traced.{name}": tensor for name, tensor in harness.state().items()} | program.constants
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    for node in program.graph.nodes:
        value = values.get(targets.get(node.name) or "")
        node.meta["example_value"] = node.meta.get("val") if value is None else value.detach().contiguous()
    graph: fx.Graph = program.graph
    return graph


def _random_state() -> tuple[Any, ...]:
    on_gpu = torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
    return random.getstate(), torch.get_rng_state().tolist(), on_gpu


@contextmanager
def _none_caught() -> Iterator[list[Exception]]:
    """Raises again an error of tracing that the model caught, since real inputs may not take that path."""
    errors: list[Exception] = []
    kind = symbolic_shapes.GuardOnDataDependentSymNode
    plain = kind.__init__

    def note(error: Any, *args: Any) -> None:
        plain(error, *args)
        errors.append(error)

    with patch.object(kind, "__init__", note):
        yield errors
    for error in errors:
        if _line_of(error) != "?":
            raise error


def _line_of(error: Exception) -> str:
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return own_line(frame for frame in reversed(frames) if not frame[0].endswith(("contextlib.py", ">")))


@contextmanager
def _restored(model: nn.Module) -> Iterator[None]:
    """Models keep results in their attributes, and in dicts and lists there. Those of a trace hold no values."""
    members = [each for module in model.modules() for each in (vars(module), *vars(module).values())]
    saved = [(each, copy(each)) for each in members if type(each) in (dict, OrderedDict, list)]
    try:
        yield
    finally:
        for container, before in saved:
            if isinstance(container, list):
                container[:] = before
            elif [*map(id, container.values())] != [*map(id, before.values())]:
                container.clear()
                container.update(before)


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch prints its graph after an error, and warns when it takes a model's assignments back."""
    with warnings.catch_warnings(), redirect_stderr(StringIO()), patch.object(symbolic_shapes.log, "disabled", True):
        warnings.simplefilter("ignore")
        yield


@contextmanager
def _as_export_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        line = _line_of(error)
        cause = str(error) if isinstance(error, ExportError) else f"{type(error).__name__}: {error}"
        if isinstance(error, symbolic_shapes.GuardOnDataDependentSymNode):
            cause = "it branches on the input's rows or values, or needs them as a Python number"
        raise ExportError(f"the model cannot be exported{'' if line == '?' else f', at {line}'}: {cause}") from error
