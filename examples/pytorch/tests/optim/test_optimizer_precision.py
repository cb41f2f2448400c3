"""What AdamW has beyond PyTorch's: master weights, stochastic rounding, float gradients and clipping."""

import io

import pytest
import torch
from support import since
from torch import nn

import kernels_torch as kt

OPTIONS = [{"master_weights": True}, {"stochastic_rounding": True, "seed": 3}]


def drift(device, **options):
    weight = nn.Parameter(torch.ones(4096, device=device, dtype=torch.bfloat16))
    optimizer = kt.optim.AdamW([weight], lr=1e-4, weight_decay=0, **options)
    for _ in range(200):
        weight.grad = torch.ones_like(weight)
        optimizer.step()
    return weight.detach().float()


def test_small_steps_move_a_bf16_weight(device):
    assert drift(device).eq(1).all()
    assert drift(device, master_weights=True).eq(torch.tensor(0.98).bfloat16().item()).all()
    assert abs(drift(device, stochastic_rounding=True).mean() - 0.98) < 1e-3
    assert not torch.equal(*(drift(device, stochastic_rounding=True, seed=seed) for seed in (1, 2)))


def final_loss(device, dtype, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)).to(device, torch.bfloat16).to(dtype)
    x = torch.randn(512, 16)
    y = ((x @ torch.randn(16, 4)).mul(0.4).tanh() + 0.3 * torch.randn(512, 4)).to(device)
    x = x.to(device, torch.bfloat16).to(dtype)
    optimizer = kt.optim.AdamW(model.parameters(), lr=2e-4, **options)
    for _ in range(1200):
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(x).float(), y)).backward()
        optimizer.step()
    return loss.item()


def test_a_bf16_model_ends_within_two_percent_of_its_float_loss(device):
    exact = final_loss(device, torch.float32)
    plain, *helped = (final_loss(device, torch.bfloat16, **options) / exact for options in ({}, *OPTIONS))
    assert plain > 1.1
    assert helped == pytest.approx([1, 1], abs=0.02)


def mixed_params(device):
    torch.manual_seed(0)
    kinds = [((33, 5), torch.bfloat16), ((7,), torch.float32), ((40,), torch.bfloat16)]
    return [nn.Parameter(torch.randn(shape).to(device, dtype)) for shape, dtype in kinds]


def train(optimizer, params, steps):
    for step in steps:
        torch.manual_seed(step)
        for i, param in enumerate(params):
            param.grad = None if (step, i) == (4, 0) else torch.randn(param.shape).to(param)
        optimizer.step()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("repeats_options", [False, True])
@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_resumed_run_repeats_an_unbroken_one(device, options, repeats_options):
    options = options | {"max_grad_norm": 2.0}
    unbroken, broken = mixed_params(device), mixed_params(device)
    train(kt.AdamW(unbroken, **options), unbroken, range(8))
    first = kt.AdamW(broken, **options)
    train(first, broken, range(3))
    torch.save(first.state_dict(), file := io.BytesIO())
    second = kt.AdamW(broken, **options if repeats_options else {})
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(second, broken, range(3, 8))
    torch.testing.assert_close(broken, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@since(10, "grad_dtype")
def test_master_weights_with_float_gradients_follow_a_float_run(device, dtype):
    narrow = nn.Parameter(torch.randn(300, device=device).to(dtype))
    narrow.grad_dtype = torch.float32
    wide = nn.Parameter(narrow.detach().float())
    ours, theirs = kt.AdamW([narrow], master_weights=True), torch.optim.AdamW([wide])
    for _ in range(20):
        narrow.grad = wide.grad = torch.randn_like(wide) * 1e-6
        ours.step()
        theirs.step()
    torch.testing.assert_close(ours.state[narrow]["master"], wide.detach())
    assert torch.equal(narrow, ours.state[narrow]["master"].to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.load_state_dict({"weight": torch.full_like(model.weight, 3)}),
        lambda model: model.weight.detach().clamp_(-0.05, 0.05),
        lambda model: model.weight.data[0].zero_(),
    ],
)
def test_a_step_starts_from_a_parameter_that_was_written_since(device, dtype, write):
    model = nn.Linear(50, 4, bias=False).to(device, dtype)
    optimizer = kt.AdamW(model.parameters(), master_weights=True, weight_decay=0)
    train(optimizer, [model.weight], range(3))
    before, master = model.weight.detach().clone(), optimizer.state[model.weight]["master"]
    write(model)
    expected = master.where(model.weight == before, model.weight.float())
    assert not torch.equal(expected, master)
    optimizer.param_groups[0]["lr"] = 0
    train(optimizer, [model.weight], [3])
    torch.testing.assert_close((master, model.weight), (expected, expected.to(dtype)), rtol=0, atol=0)


@since(10, "grad_dtype")
def test_a_float_gradient_is_not_rounded_beside_bf16_moments(device):
    weight = nn.Parameter(torch.ones(4, device=device, dtype=torch.bfloat16))
    weight.grad_dtype = torch.float32
    weight.grad = torch.full((4,), 1 + 2**-8, device=device)  # in bf16, 1
    optimizer = kt.AdamW([weight], betas=(0, 0))
    optimizer.step()
    assert optimizer.state[weight]["exp_avg_sq"].eq(1 + 2**-7).all()


def test_a_checkpoint_without_master_weights_gains_them(device):
    params = mixed_params(device)
    train(plain := torch.optim.AdamW(params), params, range(2))
    optimizer = kt.AdamW(params, master_weights=True)
    optimizer.load_state_dict(plain.state_dict())
    train(optimizer, params, [2])
    assert {value.dtype for value in optimizer.state[params[0]].values()} == {torch.float32}
    assert ["master" in optimizer.state[param] for param in params] == [True, False, True]
    assert kt.AdamW(params).state_dict()["param_groups"] == torch.optim.AdamW(params).state_dict()["param_groups"]


@pytest.mark.parametrize("limit", [0.5, 1e3, float("inf")])
@pytest.mark.parametrize(("scaled", "fused"), [(False, None), (True, None), (True, True)])
def test_clipping_matches_clip_grad_norm(device, limit, scaled, fused):
    def run(ours):
        torch.manual_seed(0)
        params = [nn.Parameter(torch.randn(9, 4, dtype=dtype).to(device)) for dtype in (torch.float, torch.double)]
        groups = [{"params": [param]} for param in params]
        optimizer = (
            kt.AdamW(groups, 0.1, eps=0.1, fused=fused, max_grad_norm=limit)
            if ours
            else torch.optim.AdamW(groups, 0.1, eps=0.1)
        )
        scaler, norms = torch.amp.GradScaler(device.type, enabled=scaled and ours), []
        for _ in range(4):
            optimizer.zero_grad()
            scaler.scale(sum(param.pow(3).sum() for param in params)).backward()
            norm = None if ours else nn.utils.clip_grad_norm_(params, limit)
            scaler.step(optimizer)
            scaler.update()
            norms.append((optimizer.grad_norm if ours else norm).float())
        return [param.float() for param in params], norms

    torch.testing.assert_close(run(True), run(False), rtol=1e-5, atol=1e-5)


def test_a_norm_that_is_not_finite_skips_the_step(device):
    weight = nn.Parameter(torch.ones(3, device=device))
    weight.grad = weight.new_tensor([1, torch.inf, 1])
    optimizer = kt.AdamW([weight], max_grad_norm=1)
    optimizer.step()
    assert (weight.tolist(), optimizer.state[weight]["step"], optimizer.grad_norm) == ([1, 1, 1], 0, torch.inf)


def test_every_option_runs_without_a_read_back(cuda):
    params = mixed_params(cuda)
    optimizer = kt.AdamW(params, master_weights=True, stochastic_rounding=True, max_grad_norm=1)
    train(optimizer, params, [0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    graph.replay()
    graph.replay()
    assert optimizer.state[params[0]]["step"] == 3


def test_options_that_cannot_work_are_named():
    with pytest.raises(ValueError, match="float16 parameters need master_weights"):
        kt.AdamW([nn.Parameter(torch.ones(1).half())], stochastic_rounding=True)
    with pytest.raises(ValueError, match="max_grad_norm must be above 0"):
        kt.AdamW([nn.Parameter(torch.ones(1))], max_grad_norm=0)
