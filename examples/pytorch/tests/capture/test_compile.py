"""A compiled model against the same model run eagerly."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from compiled_models import Pair, Wrapped, step, tensors_in
from dense_layers import random_cells
from random_networks import random_layers, small_scene, small_unet
from support import operators_of, since
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import kernels_torch as kt
import kernels_torch.spconv as sp

WIDTH = 4


def scene(device, rows=120, grid=(8, 9, 10), batches=2, repeats=0):
    coords = random_cells(rows, batches, grid, device)
    coords = torch.cat([coords, coords[:repeats]])
    return sp.SparseConvTensor(torch.randn(len(coords), WIDTH).to(device, torch.float64), coords, grid, batches)


def unet(device):
    return small_unet(sp, device).double()


class RandomModel(nn.Module):
    """Sparse layers on three levels, among operations that the network has and others that it has not."""

    def __init__(self, seed):
        super().__init__()
        draw, depth = random.Random(seed), 0
        self.layers, self.program = nn.ModuleList(), []
        for index in range(16):
            kinds = ["conv"] * 6 + ["norm"] * 3 + ["skip", "skip", "join", "linear", "layer_norm", "pool"]
            kind = draw.choice(kinds + ["down"] * (3 if depth < 2 else 0) + ["up"] * (2 if depth else 0))
            keys = [f"down{place}" for place, made in enumerate(self.program) if made[3] == depth and made[0] == "down"]
            depth += (kind == "down") - (kind == "up")
            self.layers.append(self.layer(kind, draw, keys, index))
            after = draw.choice(["relu", "relu_", "silu", "leaky", "none", "none", "none"] * 3 + [*self.OTHERS])
            self.program.append((kind, after, draw.random() < 0.15, depth))
        for layer in draw.sample(list(self.layers), 2):
            layer.register_forward_hook(draw.choice([lambda *_: None, lambda _, __, out: out + out]))
        for parameter in self.parameters():
            parameter.requires_grad_(draw.random() < 0.9).data.add_(0.1 * torch.randn_like(parameter))

    OTHERS = ("sin", "gate", "halves", "sums", "scale_", "slice_", "break", "detach", "dropout", "rows")

    @staticmethod
    def layer(kind, draw, keys, index):
        size, groups = draw.choice([1, 3, 3, (3, 1, 3)]), draw.choice([1, 1, 1, 2, WIDTH])
        makers = {
            "conv": lambda: sp.SubMConv3d(WIDTH, WIDTH, size, groups=groups, bias=draw.random() < 0.5),
            "norm": lambda: draw.choice([nn.BatchNorm1d, kt.nn.BatchNorm1d])(WIDTH, 0.1).train(draw.random() < 0.8),
            "join": lambda: nn.Linear(2 * WIDTH, WIDTH),
            "linear": lambda: nn.Linear(WIDTH, WIDTH),
            "layer_norm": lambda: draw.choice([nn.LayerNorm, kt.nn.RMSNorm])(WIDTH, 0.1),
            "pool": lambda: draw.choice([sp.pool.SparseMaxPool, sp.pool.SparseAvgPool])(3, 3, 1, 1, subm=True),
            "down": lambda: sp.SparseConv3d(WIDTH, WIDTH, 3, 2, 1, indice_key=f"down{index}"),
            "up": lambda: sp.SparseInverseConv3d(WIDTH, WIDTH, 3, keys[-1]),
        }
        return makers.get(kind, nn.Identity)()

    def forward(self, x):
        found, earlier = {}, [x.features]
        x = self.run(0, 8, x, found, earlier)
        if any(after == "break" for _, after, _, _ in self.program):
            torch._dynamo.graph_break()
        x = self.run(8, 16, x, found, earlier)
        return {"kept": found, "dense": x.dense(len(found) % 2 == 0), "last": x}

    def run(self, first, end, x, found, earlier):
        for index in range(first, end):
            (kind, after, is_returned, _), layer = self.program[index], self.layers[index]
            if isinstance(layer, sp.SparseModule):
                x = layer(x)
                features = x.features
            elif kind == "skip":
                features = x.features + 0 if index % 2 else functional.gelu(x.features)
                features += earlier[-1]
            else:
                features = layer(torch.cat([x.features, earlier[-1]], 1) if kind == "join" else x.features)
            x = x.replace_feature(self.apply_after(after, features, kind in ("conv", "linear", "skip", "down", "up")))
            if kind in ("down", "up"):
                earlier.append(x.features) if kind == "down" else earlier.pop()
            if is_returned:
                found[str(index)] = x
        return x

    def apply_after(self, name, x, may_edit):
        if may_edit and name == "slice_":
            x[:, 0] = 1
        elif may_edit and name == "scale_":
            x.mul_(0.5)
        elif name in ("relu", "relu_"):
            return functional.relu(x, inplace=may_edit and name == "relu_")
        elif name == "silu":
            return functional.silu(x)
        elif name == "leaky":
            return functional.leaky_relu(x, 0.3)
        elif name == "sin":
            return x.sin()
        elif name == "gate":
            return x.tanh() * torch.sigmoid(x[:, -1:])
        elif name == "halves":
            first, second = x.chunk(2, dim=1)
            return torch.cat([second * first.tanh(), first], 1)
        elif name == "sums":
            return x.view(len(x), 2, -1).sum(dim=2).repeat_interleave(2, 1)
        elif name == "detach":
            return x + x.detach()
        elif name == "dropout":
            return functional.dropout(x, 0.2, self.training)
        elif name == "rows":
            return x * (1 + 1 / x.shape[0])
        return x


@pytest.mark.parametrize("seed", [*range(6), 39, 46, 49])
def test_random_models_give_their_eager_results_and_gradients(device, seed):
    torch.manual_seed(seed)
    pair = Pair(RandomModel(seed).to(device, torch.float64))
    pair.agree(scene(device, repeats=5 * (seed % 2)))
    with torch.compiler.set_stance("fail_on_recompile"):
        pair.agree(scene(device, 200, (11, 7, 12), 3), skipped=0)
    if seed % 4 == 0:
        with torch.no_grad():
            pair.eager.eval(), pair.fast.eval()
            pair.agree(scene(device))


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_random_models_freeze_too(device, seed, monkeypatch):
    monkeypatch.setattr(RandomModel, "OTHERS", ("gate", "halves", "sums", "scale_", "detach", "dropout"))
    model, x = RandomModel(seed).to(device, torch.float64).eval(), scene(device, 200, (11, 7, 12), 3, repeats=5)
    torch.testing.assert_close(tensors_in(kt.freeze(model, scene(device))(x)), tensors_in(model(x)))


@pytest.mark.parametrize("seed", [0, 1, 2, 6])
def test_layers_of_every_kind_and_dimension(device, seed):
    layers, x = random_layers(sp, seed, device, torch.float64)
    Pair(sp.SparseSequential(*layers)).agree(x)


def test_a_whole_model_is_one_call_that_follows_changes(device):
    pair, x = Pair(unet(device)), scene(device)
    pair.agree(x)
    assert type(pair.fast(x).features.grad_fn).__name__.startswith("NativePart")
    pair.eager(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        for model in pair:
            model[0].weight.data.mul_(2)
        pair.agree(scene(device, 300, (12, 12, 12), 4))
    for model in pair:
        model[1].eval()
        model[5].requires_grad_(False)
        model[6].register_forward_hook(lambda _, __, out: out.replace_feature(out.features * 3))
    pair.agree(x)


def test_the_result_is_the_model_under_another_call():
    model = unet("cpu")
    fast = kt.compile(model)
    assert isinstance(fast, sp.SparseSequential)
    assert all(p is q for p, q in zip(fast.parameters(), model.parameters(), strict=True))
    assert list(fast.state_dict()) == list(model.state_dict())
    fast.eval()
    assert not model.training
    assert not any(each.training for each in model)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert type(twin) is not sp.SparseSequential
        assert twin[0].weight is not model[0].weight
        assert twin[0].weight.equal(model[0].weight)


def test_passes_wait_for_one_backward_which_can_be_repeated(device):
    pair, inputs = Pair(unet(device)), [scene(device, rows) for rows in (60, 150)]
    for model in pair:
        loss = sum(model(x).features.square().sum() for x in inputs)
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in pair))


def test_an_output_that_the_backward_pass_reads_cannot_be_edited(device):
    out = kt.compile(sp.SparseSequential(unet(device), nn.ReLU()))(scene(device)).features
    out.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("inside", [False, True])
def test_checkpoints(device, inside):
    def checkpointed(model, x):
        return checkpoint(lambda features: model(x.replace_feature(features)).features, x.features, use_reentrant=False)

    x, model = scene(device), unet(device)
    if inside:
        Pair(Wrapped(model, checkpointed)).agree(x)
    else:
        torch.testing.assert_close(*(step(lambda x, m=each: checkpointed(m, x), each, x) for each in Pair(model)))


@pytest.mark.filterwarnings("ignore:.*left out")
def test_inputs_with_no_rows_one_row_or_rows_outside(device):
    pair, x = Pair(unet(device)), scene(device)
    pair.agree(sp.SparseConvTensor(x.features, x.indices, (6, 6, 6), 2))
    pair.agree(scene(device, 0))
    for model in pair:
        with pytest.raises(ValueError, match="more than 1 value"):
            model(scene(device, 1))


def test_autocast_and_a_scaler(device):
    dtype = torch.float16 if device.type == "cuda" else torch.bfloat16
    pair, x, found = Pair(small_unet(sp, device)), small_scene(sp, device), []
    for model in pair:
        scaler, optimiser = torch.amp.GradScaler(device.type, 4.0), torch.optim.SGD(model.parameters(), 1)
        with torch.autocast(device.type, dtype):
            out = model(x).features
        scaler.scale(out.float().square().mean()).backward()
        scaler.step(optimiser)
        assert out.dtype == dtype
        found.append([out.float(), torch.cat([p.grad.flatten() for p in model.parameters()])])
    assert type(out.grad_fn).__name__.startswith("NativePart")
    assert {type(node).__name__ for node, _ in out.grad_fn.next_functions} <= {"AccumulateGrad", "NoneType"}
    for expected, actual in zip(*found, strict=True):
        assert (actual - expected).norm() < 0.06 * expected.norm()


def test_eager_layers_use_the_maps_of_a_compiled_encoder(device):
    whole, x = unet(device), scene(device, repeats=4)
    expected = step(eager := copy.deepcopy(whole), eager, x)
    encoder, decoder = kt.compile(sp.SparseSequential(*list(whole)[:8])), sp.SparseSequential(*list(whole)[8:])
    torch.testing.assert_close(step(lambda x: decoder(encoder(x)), whole, x), expected)
    encoded = encoder(x)
    assert not operators_of(lambda: decoder(encoded)).keys() & {"submanifold_map", "strided_map"}


def test_a_model_in_the_style_of_a_detector(device):
    """It takes a dict, makes its sparse tensor with a NumPy shape, and asks that tensor what it can do."""

    def forward(inner, batch):
        x = inner(sp.SparseConvTensor(batch["features"], batch["coords"].int(), inner.shape, batch["size"]))
        batch["out"] = x.replace_feature(x.features.relu()) if "replace_feature" in x.__dir__() else None
        return batch

    inner, x = unet(device), scene(device)
    inner.shape = np.array(x.spatial_shape)
    batch = {"features": x.features, "coords": x.indices.float(), "size": 2}
    expected, found = (model(dict(batch))["out"].features for model in Pair(Wrapped(inner, forward)))
    torch.testing.assert_close(found, expected)
    assert type(found.grad_fn).__name__.startswith("NativePart")


def test_indices_that_the_model_edits(device):
    def forward(inner, x):
        coarse = inner[0](x)
        coarse.indices[:, 1:] *= 2
        return inner[1](sp.SparseConvTensor(coarse.features, coarse.indices, x.spatial_shape, x.batch_size)).dense()

    def stage(*first):
        return sp.SparseSequential(*first, *(sp.SubMConv3d(4, 4, 3, dilation=2, indice_key="own") for _ in range(3)))

    stages = nn.ModuleList([stage(sp.SparseConv3d(4, 4, 2, 2)), stage()])
    Pair(Wrapped(stages, forward).to(device, torch.float64)).agree(scene(device))


def test_two_layers_with_one_window_give_indices_of_their_own():
    layers = nn.ModuleList(sp.SparseConv3d(4, 4, 2, 2) for _ in range(2)).double()
    first, second = kt.compile(Wrapped(layers, lambda inner, x: [layer(x) for layer in inner]))(scene("cpu"))
    first.indices.add_(1)
    assert first.indices.equal(second.indices + 1)


def test_gates_and_channels_stay_in_one_part_but_a_returned_slice_is_a_view(device, capsys):
    def forward(inner, x):
        features = inner(x).features
        first, second = features[..., 1:].split(2, 1)
        sums = torch.cat([second, first], 1).reshape(-1, 2, 2).sum(-1)
        gated = (first * second.sigmoid() + sums * features.sum(1, keepdim=True).tanh()).repeat_interleave(2, dim=1)
        return gated, gated[:, 1:]

    pair, x = Pair(Wrapped(unet(device), forward)), scene(device)
    pair.agree(x)
    kt.explain(pair.eager, x)
    assert [line.split(": ")[-1] for line in capsys.readouterr().out.splitlines() if "PyTorch" in line] == [
        "it is a view that may be edited"
    ]
    whole, part = pair.fast(x)
    assert part.data_ptr() == whole[:, 1:].data_ptr()


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.BatchNorm1d])
def test_casts_around_a_norm_are_left_out(device, kind):
    def forward(inner, x):
        return inner[1](inner[0](x).features.float()).to(x.features.dtype)

    x = small_scene(sp, device)
    pair = Pair(Wrapped(nn.ModuleList([small_unet(sp).half(), kind(5)]), forward).to(device))
    expected, found = (model(x.replace_feature(x.features.half())) for model in pair)
    assert type(found.grad_fn).__name__.startswith("NativePart")
    for out in (expected, found):
        out.backward(expected.detach())
    torch.testing.assert_close(found, expected, rtol=0, atol=0.03)
    torch.testing.assert_close(*(model.inner[1].weight.grad for model in pair), rtol=0.01, atol=0)


def test_heads_of_one_tap_are_one_part(device):
    def head():
        return sp.SparseSequential(sp.SubMConv3d(4, 6, 1), nn.BatchNorm1d(6), nn.ReLU(), sp.SubMConv3d(6, 2, 1))

    heads = nn.ModuleList(head() for _ in range(4))
    pair = Pair(Wrapped(heads, lambda inner, x: [each(x).features for each in inner]).to(device, torch.float64))
    for rows in (50, 90, 0):
        pair.agree(scene(device, rows), skipped=1)
    assert len({out.grad_fn for out in pair.fast(scene(device))}) == 1


def test_a_function_on_which_the_tracer_fails_runs_eagerly():
    def forward(inner, x, depth):
        return inner(x).features * (1 << depth)

    model, x = unet("cpu").eval(), scene("cpu")
    torch.testing.assert_close(kt.compile(forward)(model, x, 3), forward(model, x, 3))


def test_a_model_with_no_native_part_goes_back_to_eager():
    fast = kt.compile(lambda x: (x.sin(), torch.compiler.is_compiling()))
    assert [fast(torch.ones(3))[1] for _ in range(5)] == [True] * 3 + [False] * 2


@since(11, "the tracer that our back end needs")
def test_the_back_end_has_a_name():
    model, x = unet("cpu")[0], scene("cpu")
    torch.testing.assert_close(torch.compile(model, backend="kernels")(x).features, model(x).features)


def test_explain_names_each_cause_and_its_line(capsys):
    def forward(inner, x):
        x = inner(x)
        x = x.replace_feature(x.features.sin())
        return x.features.sum().item()

    model = Wrapped(unet("cpu"), forward)
    before = copy.deepcopy(model.state_dict())
    kt.explain(model, scene("cpu"))
    printed, line = capsys.readouterr().out, forward.__code__.co_firstlineno
    assert "native: 11 operations" in printed
    assert f"PyTorch: sin at {__file__}:{line + 2}: the network has no such layer" in printed
    assert f"ends at {__file__}:{line + 3}: " in printed
    torch.testing.assert_close(model.state_dict(), before)
