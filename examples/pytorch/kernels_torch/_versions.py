"""All that differs between the releases of PyTorch. It imports nothing of the package, so that setup.py can read it."""

import re
from contextlib import AbstractContextManager, nullcontext

import torch

TORCH = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))

OLDEST = (2, 5)
OLDEST_FOR_CAPTURE = (2, 11)  # whose tracers take rows that only the data decides, and say where an operation is from

COMPILE_FOLLOWS_SETTERS = TORCH >= (2, 11)  # before, it may follow only a `__setattr__`
RMS_NORM_PROMOTES = TORCH < (2, 7)  # it then gives a wider weight's type, and its default eps is that of the input's
RMS_NORM_AUTOCASTS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")  # not in 2.11


def build_tag() -> str:
    """Names the builds of PyTorch that one binary serves. It ends a wheel's version, as in `torch2.11.cu13`."""
    version = torch.__version__.partition("+")[0]
    release = version.rpartition(".")[0] if re.fullmatch(r"[\d.]+", version) else version  # a nightly is only itself
    cuda = f"cu{torch.version.cuda.partition('.')[0]}" if torch.version.cuda else "nocuda"
    return f"torch{release}.{cuda}" + ("" if torch.compiled_with_cxx11_abi() else ".oldabi")


def require_capture(call: str) -> None:
    if TORCH < OLDEST_FOR_CAPTURE:
        needed = ".".join(map(str, OLDEST_FOR_CAPTURE))
        raise RuntimeError(
            f"kernels_torch.{call} needs PyTorch {needed} or later, but this is {torch.__version__}. "
            "The layers, fuse and load_network work here"
        )


def rounding_loaded_states() -> AbstractContextManager[object]:
    """Newer releases warn that they round an optimiser's states on loading them, unless they are told to."""
    policy = getattr(torch.optim, "preserve_state_dtype_on_load", None)
    return nullcontext() if policy is None else policy(False)


def is_exporting() -> bool:
    return TORCH >= (2, 7) and torch.compiler.is_exporting()


def unless_known_false(test: bool) -> bool:
    """In traced code, a test that only the data decides is taken to hold. Before 2.8, it ends the graph."""
    return torch.fx.experimental.symbolic_shapes.guard_or_true(test) if TORCH >= (2, 8) else test


def may_leave_a_checkpoint() -> None:
    """torch.compile finds no tensor inside an object that a checkpoint returns. After this, it keeps them all."""
    if TORCH >= (2, 8):
        torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(lambda: None)
