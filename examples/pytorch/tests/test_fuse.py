"""fuse: what it fuses, and that no model can tell."""

import copy
import io

import pytest
import torch
from dense_layers import random_cells
from random_networks import small_scene, small_unet
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import kernels_torch as kt
import kernels_torch.spconv as sp
from bench.peers.models import Backbone


def norm_calls(work):
    """What each of our norms' kernels does besides, such as "+relu" for a residual and a ReLU."""
    calls = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "kernels_torch" and operator.overloadpacket.__name__.endswith("_norm"):
                calls.append("+" * torch.is_tensor(args[3]) + next(arg for arg in args if isinstance(arg, str)))
            return operator(*args, **kwargs or {})

    with Watching():
        work()
    return calls


def assert_same_training(fused, plain, x):
    found = []
    for model in (fused, plain):
        for training in (True, True, False):
            model.train(training).zero_grad()
            feats = x.features.clone().requires_grad_()
            out = model(x.replace_feature(feats))
            out = out.features if isinstance(out, sp.SparseConvTensor) else out
            assert type(out) is torch.Tensor
            out.sin().sum().backward()
            found.append([out, feats.grad, {name: each.grad for name, each in model.named_parameters()}])
    torch.testing.assert_close(found[:3], found[3:])
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


def scene(device):
    x = small_scene(sp, device, rows=60)
    return x.replace_feature(x.features.double())


class Block(sp.SparseModule):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.conv = sp.SubMConv3d(4, 4, 3)
        self.norm, self.other, self.layer = nn.BatchNorm1d(4), nn.BatchNorm1d(4), nn.LayerNorm(4)
        self.relu = nn.ReLU(inplace=True)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


class SteepRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.relu()

    @staticmethod
    def backward(ctx, slopes):
        return 3 * slopes


def replace_feature(out, features):
    if "replace_feature" in out.__dir__():
        return out.replace_feature(features)
    out.features = features
    return out


def step_by_step(m, x):
    assert x.features.dim() == 2
    out = m.conv(x)
    out = replace_feature(out, m.norm(out.features))
    out = replace_feature(out, out.features + m.other(x.features))
    return replace_feature(out, m.relu(out.features))


def adds_in_place(m, x):
    out = m.norm(x.features * 2)
    out += x.features
    return m.relu(out)


def used_twice(m, x):
    out = m.norm(x.features)
    return out.relu() * out


def edits_the_input(m, x):
    feats = x.features.detach() * 2
    with torch.no_grad():
        out = m.norm(feats)
        feats.mul_(feats)
        out = out.relu()
    return out + x.features


def counts_steps(m, x):
    m.steps.add_(1)
    return m.norm(x.features).relu()


def inner(m, feats):
    return m.norm(feats).relu()


CASES = {
    "method": (lambda m, x: m.norm(x.features).relu(), ["relu"]),
    "functions": (
        lambda m, x: functional.leaky_relu(m.norm(functional.gelu(m.layer(x.features))), 0.3),
        ["gelu", "leaky_relu"],
    ),
    "residual": (lambda m, x: functional.silu(x.features + m.norm(m.conv(x).features)), ["+silu"]),
    "residual alone": (lambda m, x: torch.add(m.norm(x.features), x.features), ["+none"]),
    "step by step": (step_by_step, ["none", "+relu"]),
    "in place": (adds_in_place, ["+relu"]),
    "side effect": (counts_steps, ["relu"]),
    "broadcast": (lambda m, x: (m.norm(x.features) + x.features[0]).relu(), ["none"]),
    "scaled sum": (lambda m, x: torch.add(m.norm(x.features), x.features, alpha=2).relu(), ["none"]),
    "tanh GELU": (lambda m, x: functional.gelu(m.layer(x.features), approximate="tanh"), ["none"]),
    "used twice": (used_twice, ["none"]),
    "edited input": (edits_the_input, ["none"]),
    "own gradient": (lambda m, x: SteepRelu.apply(m.norm(x.features)), ["none"]),
    "branch": (
        lambda m, x: (torch.relu if x.features.shape[0] > 99 else SteepRelu.apply)(m.norm(x.features)),
        ["none"],
    ),
    "checkpoint": (lambda m, x: checkpoint(inner, m, x.features, use_reentrant=False), ["none"]),
    "untraceable": (lambda m, x: m.norm(x.features[: len(x.features)]).relu(), ["none"]),
}


@pytest.mark.parametrize("name", CASES)
def test_fuses_what_it_can_and_changes_no_result(device, name):
    function, expected = CASES[name]
    plain = Block(function).to(device, torch.float64)
    fused = kt.fuse(copy.deepcopy(plain))
    assert_same_training(fused, plain, scene(device))
    for training in (True, False):
        assert norm_calls(lambda training=training: fused.train(training)(scene(device))) == expected


@pytest.mark.parametrize(
    "later",
    [
        used_twice,
        lambda m, x: m.norm(x.features),
        lambda m, x: x.replace_feature(m.norm(x.features)),
        lambda m, x: m.conv(x.replace_feature(m.norm(x.features))),
        lambda m, x: [m.norm(x.features), x.features * 2][1],
        lambda m, x: torch.cat([-m.norm(x.features)[:, :2], 1 / (9 - m.norm(x.features))], 1),
    ],
)
def test_a_model_that_changes_afterwards_is_still_right(later):
    plain = Block(adds_in_place).double()
    fused = kt.fuse(copy.deepcopy(plain))
    fused.function = plain.function = later
    assert_same_training(fused, plain, scene("cpu"))


def test_hooks_and_other_callers_get_tensors():
    model, x, seen = kt.fuse(Block(adds_in_place).double()), scene("cpu"), []
    assert type(model.norm(x.features)) is torch.Tensor
    with model.norm.register_forward_hook(lambda module, inputs, output: seen.append(type(output))):
        model(x)
    assert seen == [torch.Tensor]
    with pytest.raises(ValueError, match="must have shape"):
        model(x.replace_feature(x.features[:, :3]))
    assert type(model.norm(x.features)) is torch.Tensor


def test_it_keeps_parameters_and_the_random_state_and_survives_copies():
    model = Block(adds_in_place).double()
    before, state = dict(model.named_parameters()), torch.get_rng_state()
    assert kt.fuse(kt.fuse(model)) is model
    assert torch.equal(torch.get_rng_state(), state)
    assert all(each is before[name] for name, each in model.named_parameters())
    assert len(model._forward_hooks) == 1
    torch.save(model, stored := io.BytesIO())
    for each in (copy.deepcopy(model), torch.load(io.BytesIO(stored.getvalue()), weights_only=False)):
        assert norm_calls(lambda each=each: each(scene("cpu"))) == ["+relu"]


def test_spconvs_wrappers_are_fused_and_subclasses_left_alone():
    class Own(nn.LayerNorm):
        pass

    plain = sp.SparseSequential(sp.SparseBatchNorm(4), sp.SparseReLU(), Own(4), nn.RMSNorm(4), nn.SiLU()).double()
    fused = kt.fuse(copy.deepcopy(plain))
    assert_same_training(fused, plain, scene("cpu"))
    assert type(fused[2]) is Own
    assert norm_calls(lambda: fused(scene("cpu"))) == ["relu", "silu"]


def test_a_backbone_has_no_activation_or_sum_left(device):
    plain = Backbone(sp).to(device, torch.float64)
    fused = kt.fuse(copy.deepcopy(plain))
    grid = (41, 8, 8)
    x = sp.SparseConvTensor(torch.randn(9, 4).to(device, torch.float64), random_cells(9, 2, grid, device), grid, 2)
    calls = norm_calls(lambda: torch.testing.assert_close(fused(x), plain(x)))
    assert (calls.count("relu"), calls.count("+relu"), len(calls)) == (13, 8, 21)


def test_a_fused_model_compiles_folds_and_freezes(device):
    plain, x = small_unet(sp, device), small_scene(sp, device)
    fused = kt.fuse(copy.deepcopy(plain))
    compiled = torch.compile(fused, backend="aot_eager")
    torch.testing.assert_close(compiled(x).features, plain(x).features, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())
    with torch.no_grad():
        expected = plain.eval()(x).features
        assert norm_calls(lambda: torch.testing.assert_close(fused.eval()(x).features, expected)) == []
        torch.testing.assert_close(kt.freeze(fused, x)(x).features, expected)
