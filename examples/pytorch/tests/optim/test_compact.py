"""8-bit moments and the 24-bit master."""

import copy
import io
from pathlib import Path

import pytest
import torch
from torch import nn

import kernels_torch as kt
from kernels_torch.optim import MaskedAdam, SelectiveAdam, float_state_dict

COMPACT = {"moment_bits": 8, "master_bits": 24}
KINDS = [((70, 64), torch.bfloat16), ((64,), torch.bfloat16), ((4096,), torch.float32), ((4096,), torch.float64)]


def new_params(device):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape).to(device, dtype)) for shape, dtype in KINDS]


def train(optimizer, steps):
    params = optimizer.param_groups[0]["params"]
    for step in steps:
        torch.manual_seed(step)
        for param in params:
            param.grad = (torch.randn(param.shape) + 0.5).to(param)
        visible = torch.rand(len(params[0]), device=params[0].device) < 0.5
        optimizer.step(visible) if isinstance(optimizer, SelectiveAdam) else optimizer.step()
    return params


def through_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), "cpu")


def types_of(optimizer):
    return [{name: x.dtype for name, x in state.items() if name != "step"} for state in optimizer.state.values()]


def floats(dtype):
    return dict.fromkeys(("exp_avg", "exp_avg_sq"), dtype)


def test_large_tensors_get_the_compact_state_and_small_ones_float_moments(device):
    train(optimizer := kt.AdamW(new_params(device), **COMPACT), [0])
    moments, correction = {"moments": torch.uint8}, {"correction": torch.int8}
    assert types_of(optimizer) == [
        moments | correction,
        floats(torch.float32) | correction,
        moments,
        floats(torch.float64),
    ]


OPTIMIZERS = {
    "AdamW": lambda params, **options: kt.AdamW(params, lr=0.01, **options),
    "SelectiveAdam": lambda params, **options: SelectiveAdam(params[:1], 1e-15, (0.9, 0.999), **options),
    "MaskedAdam": lambda params, **options: MaskedAdam(params, lr=0.01, **options),
}


@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", COMPACT), *((name, {"moment_bits": 8}) for name in OPTIMIZERS)]
)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(device, name, options):
    unbroken, first = (OPTIMIZERS[name](new_params(device), **options) for _ in range(2))
    second = OPTIMIZERS[name](train(first, range(5)))
    second.load_state_dict(through_file(first.state_dict()))
    torch.testing.assert_close(train(second, range(5, 10)), train(unbroken, range(10)), rtol=0, atol=0)
    torch.testing.assert_close(second.state_dict()["state"], unbroken.state_dict()["state"], rtol=0, atol=0)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_moves_about_as_with_float_moments(device, name):
    moves = []
    for bits in (8, 32):
        param = nn.Parameter(torch.zeros(8, 9, 8, 8, device=device).to(memory_format=torch.channels_last))
        moves.append(train(OPTIMIZERS[name]([param], moment_bits=bits), range(300))[0])
    assert 0 < (moves[0] - moves[1]).norm() < 0.15 * moves[1].norm()


def test_a_checkpoint_converts_from_and_to_pytorch(device):
    theirs = torch.optim.AdamW(new_params(device), lr=0.01)
    ours = kt.AdamW(copy.deepcopy(train(theirs, range(20))), **COMPACT)
    ours.load_state_dict(through_file(theirs.state_dict()))
    last = torch.optim.AdamW(copy.deepcopy(train(ours, range(20, 22))))
    assert "moments" in types_of(ours)[2]
    last.load_state_dict(through_file(float_state_dict(ours)))
    assert "moments" in types_of(ours)[2]
    for actual, expected in zip(train(last, range(22, 24)), train(theirs, range(20, 24)), strict=True):
        torch.testing.assert_close(actual, expected, rtol=0.02 * (actual.dtype == torch.bfloat16), atol=0.012)
        assert last.state[actual]["step"] == 24
        torch.testing.assert_close(
            last.state[actual]["exp_avg_sq"], theirs.state[expected]["exp_avg_sq"], rtol=0.8, atol=0
        )


def test_converting_to_floats_and_back_loses_nothing(device):
    first = kt.AdamW(new_params(device), **COMPACT)
    second = kt.AdamW(copy.deepcopy(train(first, range(5))), **COMPACT)
    second.load_state_dict(float_state_dict(first))
    torch.testing.assert_close(train(second, range(5, 8)), train(first, range(5, 8)), rtol=0, atol=0)
    second.param_groups[0] |= {"moment_bits": None, "master_bits": 32}
    train(second, [8])
    assert types_of(second)[0] == floats(torch.float32) | {"master": torch.float32}


def test_a_stored_state_of_version_1_keeps_its_meaning(device):
    """The file has a parameter, its state, and the float moments and master that those stood for."""
    stored = torch.load(Path(__file__).with_name("compact_state_1.pt"))
    optimizer = kt.AdamW([nn.Parameter(stored["param"].to(device))])
    optimizer.load_state_dict(stored["optimizer"])
    state = {name: x.cpu() for name, x in float_state_dict(optimizer)["state"][0].items()}
    assert torch.equal(state.pop("master"), stored["floats"].pop("master"))
    torch.testing.assert_close(state, stored["floats"], rtol=1e-5, atol=0)
    assert optimizer.param_groups[0].items() >= COMPACT.items()
    stored["optimizer"]["param_groups"][0]["compact_version"] = 2
    with pytest.raises(ValueError, match="has version 2, but this release reads only 1"):
        optimizer.load_state_dict(stored["optimizer"])


@pytest.mark.parametrize("row_steps", [False, True])
def test_densification_keeps_the_moments_of_the_rows_that_stay(device, row_steps):
    param = nn.Parameter(torch.zeros(1300, 3, device=device))
    optimizer = SelectiveAdam([param], 1e-15, (0.9, 0.999), row_steps=row_steps, moment_bits=8)
    grow, shuffle = (
        (lambda x: torch.cat([x, torch.zeros(200, *x.shape[1:], device=device)])),
        (lambda x: x.flip(0)[50:]),
    )
    for edit, is_compact in ((grow, True), (grow, True), (shuffle, True), (lambda x: x[:900], False)):
        old = train(optimizer, range(3))[0]
        before = float_state_dict(optimizer)["state"][0]
        new = optimizer.param_groups[0]["params"][0] = nn.Parameter(edit(old.detach()))
        optimizer.state[new] = {key: x if key == "step" else edit(x) for key, x in optimizer.state.pop(old).items()}
        new.grad = torch.ones_like(new)
        optimizer.step(torch.zeros(len(new), device=device))
        assert ("moments" in optimizer.state[new]) == is_compact
        after = float_state_dict(optimizer)["state"][0]
        rtol = 0 if "moments" in optimizer.state[new] and len(old) > 1300 else 0.2
        for name, atol in (("exp_avg", 1e-3 * rtol), ("exp_avg_sq", 1e-30)):
            torch.testing.assert_close(after[name], edit(before[name]), rtol=rtol, atol=atol)


def test_what_the_user_writes_between_steps_counts(device):
    optimizer = kt.AdamW(new_params(device), weight_decay=0, **COMPACT)
    param = train(optimizer, range(3))[0]
    param.data.fill_(0.5)
    optimizer.state[param]["exp_avg"] = torch.zeros_like(param)
    param.grad.zero_()
    optimizer.step()
    assert param.eq(0.5).all()
    assert float_state_dict(optimizer)["state"][0]["exp_avg_sq"].median() > 1e-3
    optimizer.state[param]["moments"] = optimizer.state[param]["moments"][1:].float()
    with pytest.raises(ValueError, match=r"must have shape \[70, 64, 2\]"):
        optimizer.step()


def test_clipping_and_loss_scaling_work_in_a_graph(cuda):
    graphed, eager = (kt.AdamW(new_params(cuda), max_grad_norm=1.0, fused=True, **COMPACT) for _ in range(2))
    for optimizer in (graphed, eager):
        train(optimizer, [0])
        optimizer.grad_scale, optimizer.found_inf = torch.ones((), device=cuda), torch.zeros((), device=cuda)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        graphed.step()
    for overflows in (0, 1, 0):
        for optimizer in (graphed, eager):
            optimizer.found_inf.fill_(overflows)
        graph.replay()
        eager.step()
    torch.testing.assert_close(graphed.state_dict()["state"], eager.state_dict()["state"], rtol=0, atol=0)
    assert graphed.state_dict()["state"][0]["step"] == 3


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.float32, {"moment_bits": 4}, "moment_bits must be 8, 32 or None"),
        (torch.float32, {"master_bits": 16}, "master_bits must be 24, 32 or None"),
        (torch.float32, {"moment_bits": 8, "amsgrad": True}, "third moment of amsgrad"),
        (torch.float32, {"moment_bits": 8, "betas": (0.999, 0.999)}, "beta1 must be at most 0.99"),
        (torch.float16, {"master_bits": 24}, "master_bits=24 is for bfloat16"),
    ],
)
def test_what_cannot_be_compact_is_refused_by_name(dtype, options, message):
    param = nn.Parameter(torch.ones(4096, dtype=dtype))
    with pytest.raises(ValueError, match=message):
        train(kt.AdamW([param], **options), [0])
    assert param.eq(1).all()


def transformer_loss(device, dtype, **options):
    """Learns text from a random source that remembers two tokens. Returns the mean loss of the last 200 steps."""
    torch.manual_seed(0)
    table = (3 * torch.randn(24, 24, 24)).softmax(2)
    text = torch.randint(24, (2000 * 32, 33))
    for t in range(2, 33):
        text[:, t] = table[text[:, t - 2], text[:, t - 1]].multinomial(1)[:, 0]
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0, batch_first=True, norm_first=True) for _ in range(2)]
    model = nn.ModuleList([nn.Embedding(24, 128), nn.Embedding(32, 128), *layers, nn.Linear(128, 24)]).to(device, dtype)
    mask = nn.Transformer.generate_square_subsequent_mask(32, device, dtype)
    optimizer = kt.AdamW(model.parameters(), lr=2e-3, **options)
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2000), []
    for batch in text.to(device).split(32):
        x = model[0](batch[:, :-1]) + model[1].weight
        for layer in layers:
            x = layer(x, mask, is_causal=True)
        loss = nn.functional.cross_entropy(model[-1](x).float().flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
    return torch.stack(losses[-200:]).mean().item()


def test_a_transformer_ends_within_one_percent_of_its_float_loss(cuda):
    exact = transformer_loss(cuda, torch.float32)
    compact = [transformer_loss(cuda, dtype, **COMPACT) for dtype in (torch.float32, torch.bfloat16)]
    assert exact < 1.6
    assert compact == pytest.approx([exact, exact], rel=0.01)
