import pytest
import torch
from support import FLOATS, assert_near, assert_parity, assert_roughly, leaf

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


@pytest.mark.parametrize("dim", [1, -1])
def test_a_dense_permutation_is_not_copied(device, dim):
    x = leaf(2, 6, 5, 4, device=device).detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    inputs = [x, leaf(1, device=device), leaf(x.shape[dim], device=device)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        y = kt.dyt(*inputs, None, dim)
        (dx,) = torch.autograd.grad(y, x, y)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert y.stride() == dx.stride() == x.stride()
    assert_parity(
        lambda *args: kt.dyt(*args, None, dim),
        lambda x, alpha, gamma: (gamma * (alpha * x.movedim(dim, -1)).tanh()).movedim(-1, dim),
        inputs,
    )


def test_takes_the_heads_of_a_fused_projection_and_a_broadcast(device):
    inputs = [leaf(2, 7, 3, 4, 8, device=device), leaf(1, device=device), leaf(8, device=device)]
    for view in (lambda x: x.permute(2, 0, 3, 1, 4)[1], lambda x: x[:1, :, :1].expand(3, 7, 2, 4, 8)):
        assert_parity(
            lambda x, *rest, view=view: kt.dyt(view(x), *rest),
            lambda x, alpha, gamma, view=view: gamma * (alpha * view(x)).tanh(),
            inputs,
        )


@pytest.mark.parametrize("types", ["bfbb", "fbbb", "hbfh", "fdff", "dfff"])
def test_takes_any_mix_of_types(device, types):
    dtypes = [dict(zip("hbfd", FLOATS, strict=True))[letter] for letter in types]
    inputs = [leaf(*s, device=device, dtype=t) for s, t in zip([(5, 8), (1,), (8,), (8,)], dtypes, strict=True)]
    assert kt.dyt(*inputs).dtype == dtypes[0]
    assert_parity(kt.dyt, lambda x, alpha, gamma, beta: gamma * (alpha * x).tanh() + beta, inputs, assert_roughly)
