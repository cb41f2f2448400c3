"""A model under torch.compile, with our back end and the settings that it needs."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from math import inf
from typing import Any, TypeVar

import torch
from torch import fx, nn

from .._versions import require_capture
from ._common import located, source_of

Model = TypeVar("Model", bound=Callable[..., Any])

_TRIES = 3
_SETTINGS = {
    "capture_dynamic_output_shape_ops": True,  # a strided layer's rows are a symbol, and no break in the graph
    "specialize_float": True,  # a norm's eps and momentum are constants
    "skip_nnmodule_hook_guards": False,  # a hook that is added later is noticed
    "optimize_ddp": False,  # which would cut the graph at every bucket
    "recompile_limit": 64,
    "suppress_errors": True,  # a function on which PyTorch's tracer fails runs eagerly, with a warning
}


def _compiled(model: Callable[..., Any], compiler: Callable[..., Any] | None = None) -> Callable[..., Any]:
    from ._backend import backend  # which imports Dynamo, and that takes seconds
    from ._translate._any_rows import norms_of_any_rows

    traced = torch.compile(model, backend=compiler or backend, dynamic=True)
    settings: Any = torch._dynamo.config.patch(_SETTINGS)
    own_symbols: Any = torch.fx.experimental._config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    call: Callable[..., Any] = settings(
        own_symbols(norms_of_any_rows()(lambda *args, **kwargs: traced(*args, **kwargs)))
    )
    return call


def _unless_in_vain(model: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    """Traced code with no native part only adds the time of its guards."""
    from ._backend._native import calls

    tries: dict[tuple[bool, bool], float] = {}  # left in each mode

    def call(*args: Any, **kwargs: Any) -> Any:
        mode, before = (getattr(model, "training", False), torch.is_grad_enabled()), calls[0]
        if (left := tries.get(mode, _TRIES)) == 0:
            return model(*args, **kwargs)
        result = traced(*args, **kwargs)
        tries[mode] = left - 1 if calls[0] == before else inf
        return result

    return call


def compile(model: Model) -> Model:
    """The model, with each stretch of sparse layers run as one C++ network, forward and backward.

    It is `torch.compile(model, backend="kernels")` with the settings that keep a sparse model in one graph. The first
    call compiles, and so does the first after a change of mode or of hooks. New rows, grids and batch sizes do not.
    If the first three calls in a mode run nothing natively, later ones in that mode run the model itself.

    Args:
        model: A module or a function, with any arguments. It is not changed, and still runs eagerly.

    Returns:
        For a module, one of its class that shares its attributes: the parameters, their names, the mode and the hooks.
    """
    require_capture("compile")
    call = _unless_in_vain(model, _compiled(model))
    if not isinstance(model, nn.Module):
        return wraps(model)(call)  # type: ignore[return-value]
    members = {
        "__call__": staticmethod(call),
        "__reduce_ex__": lambda *_: (compile, (model,)),
        "__module__": type(model).__module__,
    }
    twin: Any = object.__new__(type(type(model).__name__, (type(model),), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return twin  # type: ignore[no-any-return]


def explain(model: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Prints what `compile` runs natively, and what it does not, with the reason and the source line.

    It calls the model once, and then puts its buffers and the random state back as they were.

    Args:
        model: As in `compile`.
        args, kwargs: The arguments of one call.
    """
    require_capture("explain")
    from ._backend import Report, lowered

    lines: list[str] = []

    def explaining(module: fx.GraphModule, _: object) -> Any:
        ending: Any = module.compile_subgraph_reason
        made = lowered(module, report := Report())
        lines.append(f"Graph {sum(line.startswith('Graph') for line in lines) + 1}")
        lines.extend(
            f"  native: {len(part)} operations, {source_of(part[0])} to {source_of(part[-1])}" for part in report.parts
        )
        others = Counter(located(node, reason) for node, reason in report.reasons.items())
        lines.extend(
            f"  PyTorch: {text}" + (f" ({count} times)" if count > 1 else "") for text, count in others.items()
        )
        if ending.graph_break:
            place = next((f" at {frame.filename}:{frame.lineno}" for frame in reversed(ending.user_stack)), "")
            lines.append(f"  ends{place}: {ending.reason.splitlines()[0]}")
        return made.forward

    with ExitStack() as restore:
        uses_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        restore.enter_context(torch.random.fork_rng([torch.cuda.current_device()] if uses_gpu else []))
        for buffer in model.buffers() if isinstance(model, nn.Module) else ():
            restore.callback(buffer.data.copy_, buffer.detach().clone())
        _compiled(model, explaining)(*args, **kwargs)
    print(*lines or ["PyTorch made no graph of this model, so it all runs eagerly."], sep="\n")
