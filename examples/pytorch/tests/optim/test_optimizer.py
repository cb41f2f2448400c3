import copy
import io

import pytest
import torch
from support import leaf, since

import kernels_torch as kt


def make(kind, device, dtype=torch.float64, **options):
    torch.manual_seed(1)
    params = [leaf(*shape, device=device, dtype=dtype) for shape in [(3, 5), (), (0,), (9000,), (2, 3, 4, 5)]]
    params[4] = params[4].detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    return params, kind([{"params": params[:1], "lr": 0.1}, {"params": params[1:]}], **options)


def train(params, optimizer, steps):
    """The same gradients for any optimiser. Each parameter misses different steps."""
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for i, param in enumerate(params):
            grad = torch.empty_like(param).copy_(torch.randn(param.shape, generator=generator))
            param.grad = None if (step + 1) % (i + 3) == 0 or (step, i) == (0, 3) else grad
        optimizer.step()


def through_a_file(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options", [{}, {"amsgrad": True, "betas": (0.5, 0.6)}, {"maximize": True, "weight_decay": 0.3, "eps": 0.1}]
)
def test_matches_pytorch(device, dtype, options):
    ours, theirs = make(kt.AdamW, device, dtype, **options), make(torch.optim.AdamW, device, dtype, **options)
    train(*ours, range(12))
    train(*theirs, range(12))
    torch.testing.assert_close(ours[0], theirs[0])
    torch.testing.assert_close(ours[1].state_dict()["state"], theirs[1].state_dict()["state"])


@pytest.mark.parametrize(
    ("first", "then", "options"),
    [
        (kt.AdamW, torch.optim.AdamW, {}),
        (kt.AdamW, torch.optim.AdamW, {"amsgrad": True}),
        (kt.AdamW, kt.AdamW, {}),
        (torch.optim.AdamW, kt.AdamW, {"amsgrad": True}),
        (torch.optim.AdamW, kt.AdamW, {"fused": True}),
        pytest.param(
            torch.optim.Adam, kt.AdamW, {"weight_decay": 0.3}, marks=since(7, "the kind of decay in its state")
        ),
    ],
)
def test_training_goes_on_from_a_state_dict_and_back(device, first, then, options):
    expected, unbroken = make(first, device, **options)
    train(expected, unbroken, range(12))

    params, start = make(first, device, **options)
    train(params, start, range(4))
    middle = then([{"params": params[:1]}, {"params": params[1:]}], lr=7)
    middle.load_state_dict(through_a_file(start))
    train(params, middle, range(4, 8))
    start.load_state_dict(through_a_file(middle))
    train(params, start, range(8, 12))
    torch.testing.assert_close(params, expected)


@pytest.mark.parametrize(("dtype", "moments"), [(torch.float16, torch.float32), (torch.bfloat16, torch.bfloat16)])
def test_16_bit_parameters_keep_their_moments_through_a_state_dict(device, dtype, moments):
    param = torch.ones(2, device=device, dtype=dtype, requires_grad=True)
    param.grad = torch.tensor([0, 1e-4], device=device, dtype=dtype)
    optimizer, resumed = (kt.AdamW([param], lr=0.125, weight_decay=0) for _ in range(2))
    optimizer.step()
    assert param.tolist() == [1, 0.875]
    resumed.load_state_dict(through_a_file(optimizer))
    assert resumed.state[param]["exp_avg_sq"].dtype == moments
    assert resumed.state[param]["exp_avg_sq"][1] > 0
    torch.testing.assert_close(resumed.state[param], optimizer.state[param], rtol=0, atol=0)


def test_a_group_may_mix_types_and_devices(device):
    params = [leaf(5, device=place, dtype=dtype) for place in ("cpu", device) for dtype in (torch.float, torch.double)]
    expected = copy.deepcopy(params)
    train(params, kt.AdamW(params), range(5))
    train(expected, torch.optim.AdamW(expected), range(5))
    torch.testing.assert_close(params, expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_closures_and_schedulers_work(device, compiled):
    def run(kind, wrap):
        params, optimizer = make(kind, device)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)

        def closure():
            optimizer.zero_grad()
            loss = sum(param.square().sum() for param in params)
            loss.backward()
            return loss.item()

        step = wrap(optimizer.step)
        losses = []
        for _ in range(5):
            losses.append(step(closure))
            scheduler.step()
        return losses

    ours = run(kt.AdamW, (lambda step: torch.compile(step, backend="aot_eager")) if compiled else lambda step: step)
    assert ours == pytest.approx(run(torch.optim.AdamW, lambda step: step), rel=1e-12)


def test_a_refused_step_changes_nothing(device):
    params, optimizer = make(kt.AdamW, device)
    train(params, optimizer, range(1))
    before = copy.deepcopy((params, optimizer.state_dict()["state"]))
    optimizer.param_groups[0]["lr"] = float("nan")
    with pytest.raises(ValueError, match="lr must be finite"):
        optimizer.step()
    torch.testing.assert_close((params, optimizer.state_dict()["state"]), before, rtol=0, atol=0)


@pytest.mark.parametrize("option", [{"lr": -1}, {"eps": float("nan")}, {"weight_decay": -1}, {"betas": (0.9, 1)}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        kt.AdamW([torch.zeros(1, requires_grad=True)], **option)


def test_a_sparse_gradient_is_refused():
    table = torch.nn.Embedding(4, 2, sparse=True)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(ValueError, match="grad must be dense"):
        kt.AdamW(table.parameters()).step()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_step_that_makes_state_cannot_be_captured(cuda):
    params = [torch.ones(4, device=cuda, requires_grad=True) for _ in range(2)]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = kt.AdamW(params)
    with pytest.raises(RuntimeError, match="one step before capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        optimizer.step()


@pytest.mark.parametrize("moment", ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"])
def test_a_half_moment_is_refused_wherever_it_is_in_the_list(moment):
    lists = {name: [torch.ones(3), torch.ones(3)] for name in ("param", "grad", "exp_avg", "exp_avg_sq")}
    lists |= {
        "max_exp_avg_sq": [torch.ones(3), torch.ones(3)],
        "master": [],
        "step": [torch.zeros(()), torch.zeros(())],
    }
    lists[moment][1] = lists[moment][1].half()
    with pytest.raises(TypeError, match=rf"{moment}\[1\] must be Float"):
        torch.ops.kernels_torch.adamw(
            *lists.values(), *[None] * 4, 0.1, 0.9, 0.99, 1e-8, 0.1, True, False, False, 0, []
        )
    assert all(param.eq(1).all() for param in lists["param"])
