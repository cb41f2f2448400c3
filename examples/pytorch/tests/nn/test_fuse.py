"""fuse: what it fuses, and that no model can tell."""

import copy
import gc
import io
import pickle
import random
import weakref
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from accelerate import cpu_offload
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


def scene(device, rows=40, seed=0):
    x = small_scene(sp, device, rows, seed)
    return x.replace_feature(x.features.double())


class Block(nn.Module):
    """Hand-written code around a norm and an activation."""

    def __init__(self, function, norm, activation):
        super().__init__()
        self.function, self.norm, self.activation, self.dropout = function, norm, activation, nn.Dropout(0)
        self.kept, self.calls = {}, 0

    def forward(self, x):
        self.calls += 1
        return self.function(self, x)


def switches_mode_for_one_row(m, x):
    if m.training and len(x) == 1:
        m.norm.eval()
        y = m.norm(x)
        m.norm.train()
        return m.activation(y)
    return m.activation(m.norm(x))


def keeps_the_norms_result(m, x):
    m.kept["result"] = y = m.norm(x)
    return y.relu()


def edits_the_norms_input(m, x):
    x = x * 1
    return m.norm(m.dropout(x)) + (x.relu() if torch.is_grad_enabled() else functional.relu_(x))


def asks_for_a_tensor(m, x):
    y = m.norm(x)
    return m.activation(y) if isinstance(y, torch.Tensor) else -y


def adds_in_place(m, x):
    y = m.norm(x * 2)
    y += x
    return m.activation(y)


def checkpoints(m, x):
    return checkpoint(lambda x: m.activation(m.norm(x)), x, use_reentrant=False)


FUNCTIONS = [
    switches_mode_for_one_row,
    keeps_the_norms_result,
    edits_the_norms_input,
    asks_for_a_tensor,
    adds_in_place,
    checkpoints,
]


class OwnReLU(nn.ReLU):
    def forward(self, x):
        return 2 * x.relu()


def random_model(draw):
    """Some modules stand in several places."""
    made = []

    def one_of(*makers):
        made.append(draw.choice(makers)())
        return made[-1]

    def norm():
        momentum, affine, tracks = draw.choice([0.1, None]), draw.random() < 0.8, draw.random() < 0.8
        return one_of(
            lambda: nn.BatchNorm1d(4, 0.01, momentum, affine, tracks),
            lambda: sp.SparseBatchNorm(4, 0.01, momentum, affine, tracks),
            lambda: nn.LayerNorm(4, 0.01, affine, bias=tracks),
            lambda: nn.RMSNorm(4, 0.01, affine),
        )

    def activation():
        kinds = (nn.ReLU, sp.SparseReLU, nn.SiLU, nn.GELU, OwnReLU, nn.Tanh)
        return one_of(*kinds, lambda: nn.ReLU(True), lambda: nn.LeakyReLU(-0.3), lambda: nn.GELU("tanh"))

    def on_features(depth):
        kind = draw.randrange(5 if depth < 2 else 3)
        if kind == 0 and made:
            return [nn.Linear(4, 4), draw.choice(made)]
        if kind <= 1:
            return [nn.Linear(4, 4), norm(), activation()]
        if kind == 2:
            return [Block(draw.choice(FUNCTIONS), norm(), activation())]
        return [nn.Sequential(*on_features(depth + 1), *on_features(depth + 1))]

    layers = [norm()]
    for _ in range(4):
        conv = sp.SubMConv3d(4, 4, draw.choice([1, 3]))
        layers += [conv, norm(), activation()] if draw.random() < 0.5 else on_features(0)
    model = sp.SparseSequential(*layers).double()
    for param in model.parameters():
        nn.init.normal_(param, std=0.5)
    return model


def watch(draw, module, seen):
    """Adds a hook that records what it sees, and changes it."""

    def changed(value):
        features = getattr(value, "features", value)
        seen.append(features.detach().clone())
        return value.replace_feature(features * 1.5) if isinstance(value, sp.SparseConvTensor) else value * 1.5

    def changed_gradients(_, gradients, *__):
        return tuple(None if each is None else changed(each) for each in gradients)

    kind = draw.randrange(5 if isinstance(module, nn.SiLU | nn.GELU | nn.LeakyReLU) else 3)
    if kind == 0:
        return module.register_forward_hook(lambda _, inputs, out: changed(out))
    if kind == 1:
        return module.register_forward_pre_hook(lambda _, inputs: changed(inputs[0]))
    if kind == 2:
        module.forward = lambda x: changed(type(module).forward(module, x))
        undo = ExitStack()
        undo.callback(vars(module).pop, "forward", None)
        return undo
    register = module.register_full_backward_hook if kind == 3 else module.register_full_backward_pre_hook
    return register(changed_gradients)


def count_call(seen, *_):
    seen.append(None)


def history(seed, device, prepare):
    """All that can be seen of a random model over some passes, between which its modes, hooks and weights change."""
    draw, seen = random.Random(seed), []
    torch.manual_seed(seed)
    model = prepare(random_model(draw).to(device))
    modules = list(model.modules())
    for step in range(6):
        model.train(draw.random() < 0.5).zero_grad()
        draw.choice(modules).train(draw.random() < 0.5)
        x = scene(device, 12 + step, step)
        with ExitStack() as hooks, torch.set_grad_enabled(draw.random() < 0.6):
            for module in draw.sample(modules, draw.randrange(3)):
                hooks.enter_context(watch(draw, module, seen))
            if draw.random() < 0.1:
                hooks.enter_context(nn.modules.module.register_module_forward_hook(partial(count_call, seen)))
            out = model(x.replace_feature(x.features.requires_grad_() * 1)).features
            if out.requires_grad:
                out.sin().sum().backward()
        seen += [out, x.features.grad, [param.grad for param in model.parameters()]]
        torch.optim.SGD(model.parameters(), lr=1e-3).step()
        blocks = [(each.kept.copy(), each.calls) for each in modules if isinstance(each, Block)]
        seen += [copy.deepcopy(model.state_dict()), [each.training for each in modules], blocks]
    return seen


@pytest.mark.parametrize("seed", range(40))
def test_a_random_model_does_the_same_with_and_without_fuse(device, seed, monkeypatch):
    found = history(seed, device, kt.fuse)
    monkeypatch.setattr(sp.modules, "steps_of", lambda modules: zip(modules, modules, strict=True))
    torch.testing.assert_close(found, history(seed, device, lambda model: model))


def test_the_random_models_are_fused():
    calls = norm_calls(lambda: [history(seed, "cpu", kt.fuse) for seed in range(10)])
    assert set(calls) == {"none", "relu", "leaky_relu", "silu", "gelu"}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_hand_written_code_is_not_run_by_fuse_and_runs_as_it_is(device, function):
    plain = Block(function, nn.BatchNorm1d(4), nn.ReLU()).to(device)
    plain.norm.train(function is not switches_mode_for_one_row)
    fused = kt.fuse(copy.deepcopy(plain))
    assert (fused.calls, fused.norm.training, type(fused.norm)) == (0, plain.norm.training, kt.nn.BatchNorm1d)
    x, found = torch.randn(1 if function is switches_mode_for_one_row else 9, 4, device=device), []
    for model in (fused, plain):
        (out := model(x)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        torch.save(model.kept, stored := io.BytesIO())
        with torch.no_grad():
            found.append([out, torch.load(io.BytesIO(stored.getvalue())), model.eval()(x), model.state_dict()])
    torch.testing.assert_close(*found)


def test_an_offloaded_model_gives_the_same_result(device):
    plain, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.SiLU()), torch.randn(5, 4)
    for model in (
        cpu_offload(kt.fuse(copy.deepcopy(plain)), device),
        kt.fuse(cpu_offload(copy.deepcopy(plain), device)),
    ):
        torch.testing.assert_close(model(x).cpu(), plain(x))


def test_an_interrupted_pass_keeps_no_activation():
    references = []

    def interrupted(m, x):
        references.extend(weakref.ref(each) for each in (x, m.norm(x)))
        raise KeyboardInterrupt

    model = kt.fuse(nn.Sequential(nn.LayerNorm(4), nn.ReLU(), Block(interrupted, nn.BatchNorm1d(4), nn.ReLU())))
    with pytest.raises(KeyboardInterrupt):
        model(torch.randn(3, 4))
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_it_keeps_parameters_survives_copies_and_warns_if_it_changes_nothing():
    model, x = nn.Sequential(nn.LayerNorm(4), nn.SiLU(), nn.BatchNorm1d(4), nn.ReLU()), torch.randn(3, 4)
    before = dict(model.named_parameters())
    assert kt.fuse(model) is model
    assert all(each is before[name] for name, each in model.named_parameters())
    torch.save(model, stored := io.BytesIO())
    for each in (copy.deepcopy(model), torch.load(io.BytesIO(stored.getvalue()), weights_only=False), model[:]):
        assert norm_calls(lambda each=each: each(x)) == ["silu", "relu"]
    for nothing_to_do in (model, nn.Sequential(nn.Linear(4, 4), nn.ReLU())):
        with pytest.warns(UserWarning, match="fuse changed nothing"):
            kt.fuse(nothing_to_do)


def test_it_follows_later_changes_to_a_sequence_and_to_a_class(monkeypatch):
    plain, x = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU()), torch.randn(3, 4)
    fused = kt.fuse(copy.deepcopy(plain))
    torch.testing.assert_close(fused(x[..., None]), plain(x[..., None]))
    monkeypatch.setattr(nn.ReLU, "forward", lambda _, x: -x)
    torch.testing.assert_close(fused(x), plain(x))
    fused[1] = plain[1] = nn.GELU()
    assert norm_calls(lambda: torch.testing.assert_close(fused(x), plain(x))) == ["gelu"]


def test_spconvs_wrappers_are_fused():
    model = kt.fuse(sp.SparseSequential(sp.SparseBatchNorm(4), sp.SparseReLU(), nn.RMSNorm(4), nn.SiLU()).double())
    assert norm_calls(lambda: model(scene("cpu"))) == ["relu", "silu"]


class Shifted(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.float()).to(x.dtype) - 1


class Renamed(nn.BatchNorm1d):
    pass


def test_a_subclass_keeps_its_own_code_around_our_norm(device):
    plain = nn.Sequential(Shifted(4), nn.ReLU(), Renamed(4), nn.SiLU()).to(device)
    x, fused = torch.randn(9, 4, device=device), kt.fuse(copy.deepcopy(plain))
    for model in (fused, copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert isinstance(model[0], Shifted)
        assert norm_calls(lambda model=model: torch.testing.assert_close(model(x), plain(x))) == ["none", "none"]
    with pytest.warns(UserWarning, match="changed nothing"):
        kt.fuse(fused)


def test_a_subclass_that_would_notice_is_left_alone():
    class Registered(nn.LayerNorm):
        def __init_subclass__(cls):
            raise AssertionError

    scaled = nn.utils.parametrize.register_parametrization(nn.LayerNorm(4), "weight", nn.Softplus())
    with pytest.warns(UserWarning, match="changed nothing"):
        kt.fuse(nn.Sequential(Registered(4), scaled))


def test_a_backbones_sequences_are_joined_and_its_blocks_are_not(device):
    plain = Backbone(sp).to(device, torch.float64)
    fused = kt.fuse(copy.deepcopy(plain))
    grid = (41, 8, 8)
    x = sp.SparseConvTensor(torch.randn(9, 4).to(device, torch.float64), random_cells(9, 2, grid, device), grid, 2)
    calls = norm_calls(lambda: torch.testing.assert_close(fused(x), plain(x)))
    assert (calls.count("relu"), calls.count("none"), len(calls)) == (5, 16, 21)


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
