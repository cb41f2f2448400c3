import pytest
import torch
from support import FLOATS, assert_near, assert_parity, leaf

import kernels_torch as kt

TYPES = [(dtype, dtype) for dtype in FLOATS] + [(torch.float16, torch.float32), (torch.bfloat16, torch.float32)]


@pytest.mark.parametrize(("dtype", "parameters"), TYPES)
@pytest.mark.parametrize(("shape", "dim"), [((3, 50, 72), -1), ((33,), 0), ((2, 5, 6, 7), 1), ((0, 8), -1)])
def test_matches_pytorch(device, dtype, parameters, shape, dim):
    def theirs(x, alpha, gamma, beta):
        return (gamma * torch.tanh(alpha * x.movedim(dim, -1)) + beta).movedim(-1, dim)

    def near(actual, expected):
        if dtype.itemsize > 2:
            assert_near(actual, expected)
        else:  # the hardware's tanh is good to 2^-11
            size = expected.abs().max().item() if expected.numel() else 0
            error = {"rtol": torch.finfo(actual.dtype).eps, "atol": size * 2**-10}
            torch.testing.assert_close(actual.cpu().double(), expected, **error)

    inputs = [leaf(size, device=device, dtype=parameters) for size in (1, shape[dim], shape[dim])]
    assert_parity(lambda *args: kt.dyt(*args, dim), theirs, [leaf(*shape, device=device, dtype=dtype), *inputs], near)


def test_takes_a_column_slice_and_no_gamma_or_beta(device):
    inputs = [leaf(2, 9, 40, device=device), leaf(device=device)]
    assert_parity(lambda x, alpha: kt.dyt(x[..., 3:20], alpha), lambda x, alpha: (alpha * x[..., 3:20]).tanh(), inputs)


@pytest.mark.parametrize("frozen", [None, 0, 1, 2, 3])
def test_gradcheck(device, frozen):
    inputs = [leaf(*shape, device=device) for shape in [(3, 5), (1,), (5,), (5,)]]
    assert torch.autograd.gradcheck(kt.dyt, [x.requires_grad_(i != frozen) for i, x in enumerate(inputs)])


def test_takes_the_expanded_gradient_of_a_sum(device):
    x, alpha = leaf(4, 5, device=device), torch.ones(1, device=device, dtype=torch.float64)
    kt.dyt(x, alpha).sum().backward()
    assert_near(x.grad, 1 - x.cpu().tanh().square())
