"""Inputs, PyTorch's own versions of the operations, and comparisons with them."""

import torch
from torch.nn import functional

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
GRID = (6, 7, 8)


def leaf(*shape, device, dtype=torch.float64, scale=1.0):
    return (torch.randn(shape, dtype=torch.float64) * scale).to(device, dtype).requires_grad_()


def voxels(rows, device):
    """Distinct cells of two batches of GRID, in random order."""
    cells = torch.randperm(2 * GRID[0] * GRID[1] * GRID[2])[:rows]
    return torch.stack(torch.unravel_index(cells, (2, *GRID)), 1).to(device, torch.int32)


def densify(feats, coords):
    return feats.new_zeros(2, *GRID, feats.shape[1]).index_put(tuple(coords.long().T), feats).permute(0, 4, 1, 2, 3)


def dense_conv(feats, coords, weight, bias, dilation=(1, 1, 1)):
    padding = [size // 2 * step for size, step in zip(weight.shape[1:4], dilation, strict=True)]
    out = functional.conv3d(densify(feats, coords), weight.permute(0, 4, 1, 2, 3), bias, 1, padding, dilation)
    return out.permute(0, 2, 3, 4, 1)[tuple(coords.long().T)]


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
