"""The host's time for a tiny call, forward and backward, or for a step of many tiny tensors, beside PyTorch's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import kernels_torch

from .case import OURS, Row
from .timing import in_turns
from .voxels import voxel_set

Step = Callable[[], object]


@dataclass(frozen=True)
class HostCase:
    """The two compute different things, so their results are not compared."""

    name: str
    steps: Callable[[], tuple[Step, Step]]  # ours and PyTorch's, with inputs on the default device
    calls: int = 50  # in a round


def _leaves(*shapes: Sequence[int]) -> list[Tensor]:
    return [torch.randn(*shape, dtype=torch.float16, requires_grad=True) for shape in shapes]


def _both_passes(layer: Callable[..., Tensor], inputs: list[Tensor]) -> Step:
    d_output = torch.ones_like(layer(*inputs))
    return lambda: torch.autograd.grad(layer(*inputs), inputs, d_output)


def _dyt() -> tuple[Step, Step]:
    x, alpha, gamma, beta = _leaves([16, 256], [1], [256], [256])
    return (
        _both_passes(kernels_torch.dyt, [x, alpha, gamma, beta]),
        _both_passes(lambda x, gamma, beta: functional.layer_norm(x, (256,), gamma, beta), [x, gamma, beta]),
    )


def _sparse_conv() -> tuple[Step, Step]:
    coords = voxel_set("shell_16").to(torch.get_default_device())
    cache = kernels_torch.Level(coords).submanifold(share_repeats=False)
    feats, weight, matrix, bias = _leaves([len(coords), 64], [64, 3, 3, 3, 64], [64, 64], [64])

    def layer(feats: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return kernels_torch.sparse_submanifold_conv3d(feats, coords, (16, 16, 16), weight, bias, cache)[0]

    return _both_passes(layer, [feats, weight, bias]), _both_passes(functional.linear, [feats, matrix, bias])


def _causal_conv() -> tuple[Step, Step]:
    return (
        _both_passes(lambda x, *rest: kernels_torch.causal_conv([x], *rest)[0][0], _leaves([1, 16, 64], [64, 4], [64])),
        _both_passes(
            lambda x, weight, bias: functional.conv1d(x, weight, bias, padding=3, groups=64),
            _leaves([1, 64, 16], [64, 1, 4], [64]),
        ),
    )


def _adamw(tensors: int) -> tuple[Step, Step]:
    def step_of(kind: type[torch.optim.AdamW]) -> Step:
        params = [torch.randn(24, requires_grad=True) for _ in range(tensors)]
        for param in params:
            param.grad = torch.randn_like(param)
        return kind(params, fused=True).step

    return step_of(kernels_torch.AdamW), step_of(torch.optim.AdamW)


def cases() -> Iterator[HostCase]:
    yield HostCase("host_time/dyt/layer_norm", _dyt)
    yield HostCase("host_time/sparse_conv/linear", _sparse_conv)
    yield HostCase("host_time/causal_conv/conv1d", _causal_conv)
    for tensors in (1000, 16_000):
        yield HostCase(f"host_time/adamw/{tensors}_tensors", partial(_adamw, tensors), calls=1)


def measure(case: HostCase, device: str, rounds: int = 31) -> Row:
    with torch.device(device):
        steps = dict(zip((OURS, "PyTorch"), case.steps(), strict=True))
    return Row(case.name, in_turns(steps, device, rounds, case.calls))
