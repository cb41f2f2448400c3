import math

import pytest
import torch

import kernels_torch as kt


def formula(param, grad, exp_avg, exp_avg_sq, step, perlr, masked):
    m = 0.9 * exp_avg + 0.1 * grad
    v = 0.99 * exp_avg_sq + 0.01 * grad * grad
    size = 0.1 * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    new = (param - size * perlr * m / (v.sqrt() + 1e-2), m, v)
    kept = (grad == 0) & masked
    return [torch.where(kept, old, value) for old, value in zip((param, exp_avg, exp_avg_sq), new, strict=True)]


@pytest.mark.parametrize("name", ["adam_upd", "masked_adam_upd", "adam_upd_with_perlr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_steps_follow_the_formula(device, name, dtype, layout):
    def grid():
        return torch.randn(1, 3, 9, 10, 11, device=device, dtype=dtype).contiguous(memory_format=layout)

    param = torch.nn.Parameter(grid())
    state = [param, torch.zeros_like(param), torch.zeros_like(param)]
    expected = [tensor.detach().double().clone() for tensor in state]
    perlr = [grid().abs()] if name.endswith("perlr") else []
    for step in range(1, 6):
        grad = grid().relu()
        assert getattr(kt, name)(param, grad, *state[1:], *perlr, step, 0.9, 0.99, 0.1, 1e-2) is None
        rate = perlr[0].double() if perlr else 1
        expected = formula(expected[0], grad.double(), *expected[1:], step, rate, name.startswith("masked"))
    torch.testing.assert_close([tensor.detach() for tensor in state], [tensor.to(dtype) for tensor in expected])
    assert param.is_leaf


def test_epsilon_is_folded(device):
    param, exp_avg, exp_avg_sq = torch.zeros(3, 1, device=device)
    kt.adam_upd(param, torch.full_like(param, 1e-8), exp_avg, exp_avg_sq, 1, 0.9, 0.999, 1e-3, 1e-8)
    assert param.item() == pytest.approx(-3.065e-5, rel=1e-3)


def test_autograd_notices_a_parameter_that_it_had_saved(device):
    param = torch.ones(4, device=device, requires_grad=True)
    loss = param.square().sum()
    kt.adam_upd(param, *(torch.ones_like(param) for _ in range(3)), 1, 0.9, 0.999, 1e-3, 1e-8)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
