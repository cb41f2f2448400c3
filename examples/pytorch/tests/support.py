"""Inputs, PyTorch's own versions of the operations, and comparisons with them."""

from collections import Counter

import pytest
import torch
from dense_layers import convolve, gather, random_cells, scatter
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from kernels_torch._versions import TORCH

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
GRID = (6, 7, 8)


def since(minor, feature):
    return pytest.mark.skipif((2, minor) > TORCH, reason=f"PyTorch has {feature} from 2.{minor}")


JIT_TRACE = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
WHOLE_GRAPH = since(10, "one graph for rows that only the data decides")


def leaf(*shape, device, dtype=torch.float64, scale=1.0):
    return (torch.randn(shape, dtype=torch.float64) * scale).to(device, dtype).requires_grad_()


def voxels(rows, device):
    return random_cells(rows, 2, GRID, device)


def densify(feats, coords):
    return scatter(feats, coords, 2, GRID)


def dense_conv(feats, coords, weight, bias, dilation=(1, 1, 1)):
    padding = [size // 2 * step for size, step in zip(weight.shape[1:4], dilation, strict=True)]
    out = gather(convolve(densify(feats, coords), weight, 1, padding, dilation), coords)
    return out if bias is None else out + bias


def gathered(feats, weight, neighbors):
    present = (neighbors >= 0) & (neighbors < len(feats))
    return torch.einsum("itc,otc->io", feats[(neighbors * present).long()] * present[..., None], weight)


def window(parts, state):
    conv_x = torch.cat([state, torch.cat(list(parts), 2).mT], 2)
    return conv_x, conv_x[..., conv_x.shape[2] - state.shape[2] :]


def depthwise(parts, weight, bias, state, silu):
    conv_x, new_state = window(parts, state)
    out = functional.conv1d(conv_x, weight[:, None], bias, groups=len(weight)).mT
    return *(functional.silu(out) if silu else out).split([part.shape[2] for part in parts], 2), new_state


def assert_near(actual, expected):
    """Within a rounding of the result, and the error of sums in float, of a value that is in double."""
    sums = 1e-12 if actual.dtype == torch.float64 else 2e-5
    step = torch.finfo(actual.dtype).eps
    size = expected.detach().abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual.detach().cpu().double(), expected.detach(), rtol=step, atol=sums * size + 1e-12)


def assert_roughly(actual, expected):
    """For a mix of types, in which a result may have passed through 16 bits."""
    torch.testing.assert_close(actual.detach().cpu().double(), expected.detach(), rtol=2**-7, atol=2e-2)


def assert_parity(ours, theirs, inputs, near=assert_near):
    """Compares the results and every gradient with those of `theirs`, in double on the CPU."""
    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in inputs]
    actual, expected = ours(*inputs), theirs(*exact)
    if isinstance(actual, torch.Tensor):
        actual, expected = [actual], [expected]
    seeds = [torch.randn_like(result) for result in actual]
    gradients = torch.autograd.grad(actual, inputs, seeds)
    exact_gradients = torch.autograd.grad(expected, exact, [seed.cpu().double() for seed in seeds])
    for one, other in zip([*actual, *gradients], [*expected, *exact_gradients], strict=True):
        near(one, other)


def operators_of(work):
    """How often it calls each of our operators that make tensors."""
    calls = Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "kernels_torch" and "Tensor" in str(operator._schema).partition("->")[2]:
                calls[operator.overloadpacket.__name__] += 1
            return operator(*args, **kwargs or {})

    with Counting():
        work()
    return calls
