"""SelectiveAdam and MaskedAdam, against their formulas."""

import copy
import io

import pytest
import torch
from torch import nn

from kernels_torch.optim import MaskedAdam, SelectiveAdam


def moved(state, grad, betas):
    return state[0].lerp(grad, 1 - betas[0]), state[1].lerp(grad.square(), 1 - betas[1])


def regrow(optimizer, edit):
    """As densification does: a new parameter, and the same edit to every entry of the state but the step."""
    old = optimizer.param_groups[0]["params"][0]
    new = nn.Parameter(edit(old.detach()))
    optimizer.state[new] = {
        key: value if key == "step" else edit(value) for key, value in optimizer.state.pop(old).items()
    }
    optimizer.param_groups[0]["params"] = [new]
    return new


@pytest.mark.parametrize("shape", [(), (3,), (15, 3), (300,)])
@pytest.mark.parametrize("row_steps", [False, True])
def test_selective_adam_steps_visible_rows_through_densification(device, shape, row_steps):
    param = nn.Parameter(torch.randn(*shape[::-1], 50, device=device).permute(*range(len(shape), -1, -1)))
    optimizer = SelectiveAdam([{"params": param, "lr": 0.1, "name": "means"}], 1e-15, (0.9, 0.99), row_steps=row_steps)
    exact = [param.detach().double(), *torch.zeros(3, 50, *shape, device=device, dtype=torch.float64)]
    edits = {2: lambda x: torch.cat([x, torch.zeros(9, *x.shape[1:], device=device)]), 4: lambda x: x[5:]}
    for step in range(7):
        if step in edits:
            param, exact = regrow(optimizer, edits[step]), list(map(edits[step], exact))
        if step == 5:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        param.grad, visible = torch.randn_like(param), torch.rand(len(param), device=device) < 0.4
        optimizer.step(visible.float() if step % 2 else visible)
        (m, v), count = moved(exact[1:3], param.grad.double(), (0.9, 0.99)), exact[3] + 1
        direction = m / (1 - 0.9**count) / (v / (1 - 0.99**count)).sqrt() if row_steps else m / v.sqrt()
        mask = visible.view(-1, *[1] * len(shape))
        exact = [
            new.where(mask, old) for new, old in zip([exact[0] - 0.1 * direction, m, v, count], exact, strict=True)
        ]
    state = optimizer.state[param]
    torch.testing.assert_close([param, state["exp_avg"], state["exp_avg_sq"]], [x.float() for x in exact[:3]])
    assert ("row_steps" in state) == row_steps


def test_selective_adam_names_rows_that_do_not_fit():
    param = nn.Parameter(torch.ones(6, 2))
    param.grad = torch.ones(6, 2)
    optimizer = SelectiveAdam([param], 1e-8, (0.9, 0.999), row_steps=True)
    with pytest.raises(ValueError, match="visibility has 3 rows"):
        optimizer.step(torch.ones(3))
    assert not optimizer.state
    optimizer.step(torch.ones(6))
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="lr must not be negative"):
        optimizer.step(torch.ones(6))
    assert optimizer.state[param]["row_steps"].eq(1).all()
    optimizer.state[param]["row_steps"] = torch.ones(5)
    with pytest.raises(ValueError, match=r"row_steps'\] has shape \[5\]"):
        optimizer.step(torch.ones(6))


def test_masked_adam_skips_zeros_and_has_a_rate_per_element(device):
    params = [nn.Parameter(torch.randn(shape, device=device)) for shape in [(1, 1, 4, 5, 6), (1, 3, 4, 5, 6), (7,)]]
    optimizer = MaskedAdam([{"params": param, "skip_zero_grad": param.dim() > 1} for param in params], lr=0.1)
    count = torch.randint(0, 9, params[0].shape, device=device)
    optimizer.set_pervoxel_lr(count)
    exact = [[param.detach().double(), *torch.zeros(2, *param.shape, device=device).double()] for param in params]
    for step in range(1, 5):
        for i, param in enumerate(params):
            param.grad = torch.randn_like(param) * (torch.rand_like(param) < 0.5)
            m, v = moved(exact[i][1:], param.grad.double(), (0.9, 0.99))
            rate = 0.1 * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * (count / count.max() if i == 0 else 1)
            new = [exact[i][0] - rate * m / (v.sqrt() + 1e-8), m, v]
            exact[i] = [x.where((param.grad != 0) | (i != 1), old) for x, old in zip(new, exact[i], strict=True)]
        optimizer.step()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    torch.testing.assert_close(params, [each[0].float() for each in exact])
    with pytest.raises(ValueError, match="count must have shape"):
        optimizer.set_pervoxel_lr(count[0])
    with pytest.raises(ValueError, match="the largest count must be above 0"):
        optimizer.set_pervoxel_lr(0 * count)


def test_a_resumed_masked_adam_keeps_its_rates(device):
    def steps(optimizer, count):
        param = optimizer.param_groups[0]["params"][0]
        for _ in range(count):
            param.grad = param.detach().sin()
            optimizer.step()
        return param

    unbroken, first = (MaskedAdam([nn.Parameter(torch.ones(2, 3, device=device))], lr=0.1) for _ in range(2))
    without_rates = first.state_dict()
    for optimizer in (unbroken, first):
        optimizer.set_pervoxel_lr(torch.arange(6, device=device).view(2, 3))
    first.load_state_dict(without_rates)
    second = MaskedAdam([steps(first, 2)])
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), "cpu"))
    assert torch.equal(steps(second, 2), steps(unbroken, 4))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_step_that_a_cuda_graph_would_get_wrong_is_refused(cuda):
    param = nn.Parameter(torch.ones(3, device=cuda))
    param.grad, visible = torch.ones_like(param), param > 0
    with pytest.raises(RuntimeError, match="count is on the host"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        MaskedAdam([param]).step()
    with pytest.raises(RuntimeError, match="one step before capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        SelectiveAdam([param], 1e-8, (0.9, 0.99)).step(visible)
