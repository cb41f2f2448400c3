"""What a row of the comparison is, and how it is checked and measured."""

import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

OURS = "kernels"
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
# The most that |theirs - ours| / |ours| may be, for any result. spconv sums in fp16.
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 1e-2, torch.float32: 1e-4, torch.int32: 0}

Work = Callable[[], Sequence[Tensor]]
"""One call. The first one's results are compared."""

Contenders = dict[str, Callable[[], Work]]
"""Each library's set-up, which is not timed."""


@dataclass(frozen=True)
class Case:
    name: str
    contenders: Callable[[], Contenders]  # makes the inputs, on the default device
    capturable: bool = True


class MissingDataError(Exception):
    """The case needs a file that this machine lacks."""


@dataclass
class Row:
    name: str
    microseconds: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # why a library has no time
    failed: bool = False
    peak_mebibytes: dict[str, float] = field(default_factory=dict)

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.microseconds if name != OURS]
        return min(peers, key=self.microseconds.__getitem__, default=None)

    def speed_up(self) -> float | None:
        peer = self.fastest_peer()
        return None if peer is None else self.microseconds[peer] / self.microseconds[OURS]


def normal(*shape: int, dtype: torch.dtype, deviation: float = 1) -> Tensor:
    return (torch.randn(shape) * deviation).to(dtype)


def forward_or_backward(backward: bool, layer: Work, inputs: Sequence[Tensor], d_results: Sequence[Tensor]) -> Work:
    """The layer without autograd, or else its backward pass alone."""
    if not backward:
        return torch.no_grad()(layer)
    return partial(torch.autograd.grad, layer(), inputs, d_results, retain_graph=True)


def difference(theirs: Tensor, ours: Tensor) -> float:
    if theirs.shape != ours.shape:
        return math.inf
    return float(torch.dist(theirs.double(), ours.double()) / torch.linalg.vector_norm(ours.double()))


def measure(case: Case, microseconds_of: Callable[[Work], float], device: str = "cpu") -> Row:
    """A peer gets a time only if its results agree with ours."""
    torch.manual_seed(0)
    torch.compiler.reset()
    row = Row(case.name)
    with torch.device(device):
        contenders = case.contenders()
    ours = contenders.pop(OURS)()
    expected = [result.detach().clone() for result in ours()]
    row.microseconds[OURS] = microseconds_of(ours)
    for name, prepare in contenders.items():
        try:
            work = prepare()
            errors = [difference(a.detach(), b) for a, b in zip(work(), expected, strict=True)]
            row.differences[name] = max(errors)
            if all(error <= TOLERANCES[result.dtype] for error, result in zip(errors, expected, strict=True)):
                row.microseconds[name] = microseconds_of(work)
            else:
                row.problems[name], row.failed = "disagrees", True
        except ModuleNotFoundError as error:
            row.problems[name] = f"no {error.name}"
        except Exception as error:  # One peer's fault should not cost the other figures.
            traceback.print_exc()
            row.problems[name], row.failed = type(error).__name__, True
    return row
