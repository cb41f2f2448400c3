"""What a model may do, to be frozen or exported."""

import copy
from collections import namedtuple
from contextlib import suppress
from numbers import Real

import numpy as np
import pytest
import torch
from frozen_networks import Custom, assert_agree, scene, trained
from random_networks import small_scene
from torch.nn import functional

import kernels_torch as kt
import kernels_torch.spconv as sp

Pair = namedtuple("Pair", "first second")


def in_place(m, x):
    kept, alias = x.features.clone(), x.features.detach()
    alias.mul_(m.gain).relu_()
    x.features += kept
    x.features[:] = x.features.tanh()
    return x


def unused_work(m, x):
    x.indices[:, 0].bincount().cumsum(0) + x.features.tanh().sum()
    return x.features


def counted(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return x.features


EXPRESSIBLE = {
    "activations": lambda m, x: [
        f(x.features) for f in (functional.silu, functional.gelu, functional.leaky_relu, torch.relu)
    ],
    "clamp": lambda m, x: x.features.clamp(min=0),
    "arithmetic": lambda m, x: torch.add(2 - x.features / 3, -m.norm(x.features) * m.gain, alpha=0.5) - x.features,
    "linear": lambda m, x: m.linear(m.inner[0](x.features)) @ m.linear.weight,
    "norms": lambda m, x: [
        functional.silu(m.inner(x.features)),
        functional.layer_norm(x.features, [4]),
        functional.rms_norm(x.features, [4], m.gain, 0.5),
        m.own(x.features, "gelu"),
    ],
    "groups": lambda m, x: m.grouped(x),
    "shared module": lambda m, x: m.conv(m.conv(x)) + x,
    "add_input": lambda m, x: m.conv(x, x),
    "cat": lambda m, x: torch.cat([x.features, torch.cat([m.norm(x.features), x.features], -1)], 1),
    "in place": in_place,
    "slices of every row": lambda m, x: x.features[:, :9] + x.features[: len(x.features)] * m.gain[:9],
    "unused work": unused_work,
    "rebuilt": lambda m, x: m.down(
        sp.SparseConvTensor(x.features, x.indices.long().int(), x.spatial_shape, x.batch_size)
    ),
    "dense": lambda m, x: (x.dense(channels_first=False), m.down(x).dense().flatten(1, 2)),
    "dense in another order": lambda m, x: [
        m.down(x).dense().permute(0, 1, 4, 2, 3).contiguous(),
        x.dense(channels_first=False).transpose(1, 2).double(),
        x.dense().contiguous(memory_format=torch.channels_last_3d).movedim(1, -1),
    ],
    "gates": lambda m, x: x.features.tanh() * x.features * m.linear(x.features)[:, -1:].sigmoid(),
    "channels": lambda m, x: [
        *x.features.chunk(2, 1),
        x.features.view(len(x.features), 2, -1).sum(dim=2).repeat_interleave(3, 1),
        x.features.sum(1, keepdim=True),
    ],
    "values of constants": lambda m, x: x.features * (m.gain.exp().tolist()[0] if m.gain[1] < 9 else 0),
    "a test for rows": lambda m, x: m.down(x) if len(m.down(x).indices) != 0 and x.features.shape[0] > 0 else None,
    "a test of a size's type": lambda m, x: [
        x.features.relu() if isinstance(size, kind) else -x.features
        for size in (len(x.features), x.batch_size, x.spatial_shape[0] / 2, x.features.shape[0] > 0)
        for kind in (int, Real, bool)
    ],
    "a size's class": lambda m, x: x.features.relu() if type(x.batch_size) is type(len(x.features)) is int else None,
    "a tensor's class": lambda m, x: x.features.relu() if type(x.features) is torch.Tensor else x.features,
    "an assignment": lambda m, x: setattr(m, "kept", x.features) or m.kept,
    "a count of calls": counted,
    "a view of the same shape": lambda m, x: (features := m.down(x).features).view(features.shape),
    "containers": lambda m, x: {"a": Pair(x, [m.down(x), None]), "stride": 2, "wide": x.features.double()},
}


@pytest.mark.parametrize("name", EXPRESSIBLE)
def test_hand_written_code_is_translated(device, name, tmp_path):
    model = trained(Custom(EXPRESSIBLE[name])).to(device)
    example = small_scene(sp, device)
    before = example.features.clone()
    kt.export_network(model, example, tmp_path / "model.safetensors")
    assert torch.equal(example.features, before)
    assert not hasattr(model, "kept")
    frozen = kt.load_network(tmp_path / "model.safetensors", device)
    assert_agree(frozen, model, scene(200, example.spatial_shape if name == "dense" else (7, 12, 9), 3, 4, device))


def edited_indices(m, x):
    x.indices[:, 1] //= 2
    return m.down(x)


def edited_slice(m, x):
    x.features[:, :2] = 0
    return x


def edited_constant(m, x):
    offsets = torch.ones(4)
    shifted = x.features + offsets
    offsets.add_(1)
    return shifted


def written_constant(m, x):
    total = torch.zeros(4)
    total.add_(x.features.sum(0))
    return x.features + total


def with_last_frame(m, x):
    last, m.last = getattr(m, "last", None), x.features
    return x.features if last is None else x.features + last


def with_fallback(attempt):
    def forward(m, x):
        with suppress(Exception):
            return attempt(x.features)
        return x.features

    return forward


INEXPRESSIBLE = {
    "branches on the input": with_fallback(lambda features: features if len(features) > 3000 else -features),
    "values out of PyTorch": with_fallback(lambda features: features * features.numpy().max()),
    "data_ptr takes values out": lambda m, x: x.features * x.features.data_ptr(),
    "numpy takes values out": lambda m, x: x.features * x.features.numpy().max(),
    "slice .* only a run of channels": lambda m, x: x.features[:5000].relu(),
    "layer_norm .* channels alone": lambda m, x: functional.layer_norm(x.features, x.features.shape),
    "gelu .* exact": lambda m, x: functional.gelu(x.features, approximate="tanh"),
    "cat .* only channels": lambda m, x: torch.cat([x.features, x.features]),
    "one type": lambda m, x: x.features.double().relu(),
    "ones .* no such layer": lambda m, x: x.features + torch.ones(x.features.shape),
    "div .* no such layer": lambda m, x: x.features.div(2, rounding_mode="floor"),
    "running statistics": lambda m, x: functional.batch_norm(x.features, None, None, training=True),
    "branches on the input's rows or values": lambda m, x: x if x.features.sum() > 0 else -x.features,
    "branches on the input's rows": lambda m, x: x if len(x.features) > 3000 else -x.features,
    "needs them as a Python number": lambda m, x: x if f"{x.features.shape}".endswith("0, 4])") else -x.features,
    "or needs them": lambda m, x: x if str(len(x.features) > 3000) == "True" else -x.features,
    "__repr__ takes values out": lambda m, x: x if "nan" in str(x.features) else -x.features,
    "div .* depends on the input's rows": lambda m, x: x.features / len(x.features),
    "random numbers": lambda m, x: x.features + torch.randn(4),
    "second call differs": lambda m, x: counted(m, x) * m.calls,
    "keeps state": with_last_frame,
    "or draws random numbers": lambda m, x: x.features + torch.tensor(np.random.default_rng().random(4)).float(),
    "changes its 'norm.running_mean'": lambda m, x: x.features + m.norm.running_mean.add_(1),
    "edits a constant": edited_constant,
    "cannot be exported": written_constant,
    "floor_divide .* only with floating-point": edited_indices,
    "slice_scatter": edited_slice,
    r"\(down\): its grid": lambda m, x: m.down(sp.SparseConvTensor(x.features, x.indices, [20] * 3, x.batch_size)),
    "the batch must come first": lambda m, x: x.dense().transpose(0, 2),
    "output.1: it does not come from the input": lambda m, x: (x, m.gain),
    "output is a set": lambda m, x: {1},
}


@pytest.mark.parametrize("message", INEXPRESSIBLE)
def test_what_a_network_cannot_do_is_named(message, tmp_path, capfd):
    model = Custom(INEXPRESSIBLE[message]).eval()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(kt.ExportError, match=message):
        kt.export_network(model, small_scene(sp), tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())
    assert not capfd.readouterr().err
    torch.testing.assert_close(model.state_dict(), before)


def test_every_obstacle_is_named_with_its_line():
    def forward(m, x):
        x = m.conv(x.replace_feature(x.features.sin()))
        return x.features.relu().exp()

    with pytest.raises(kt.ExportError) as caught:
        kt.freeze(Custom(forward).eval(), small_scene(sp))
    line = forward.__code__.co_firstlineno
    assert str(caught.value).splitlines()[1:] == [
        f"  {name} at {__file__}:{line + offset}: the network has no such layer"
        for name, offset in (("sin", 1), ("exp", 2))
    ]


def test_casts_around_a_norm(device):
    def forward(m, x):
        return m.norm(m.inner(x.features.float()).to(x.features.dtype).relu().float()).half().float().half().tanh()

    model = trained(Custom(forward)).to(device)
    model.conv.half()
    x = scene(100, (8, 9, 10), 1, 4, device, torch.float16)
    assert_agree(kt.freeze(model, x), model, x, 4e-3)


def own_coarse_grid(m, x):
    y = m.down(x)
    return m.conv(sp.SparseConvTensor(y.features, y.indices, [4, 4, 5], y.batch_size))


FOR_ONE_GRID = {
    "its own": lambda m, x: m.down(sp.SparseConvTensor(x.features, x.indices, [8, 9, 10], x.batch_size)),
    "its own coarse one": own_coarse_grid,
    "in a constant": lambda m, x: x.features / m.down(x).spatial_shape[2],
    "rounded up": lambda m, x: m.down(
        sp.SparseConvTensor(
            x.features, x.indices, [(x.spatial_shape[0] + 1) // 2 * 2, *x.spatial_shape[1:]], x.batch_size
        )
    ),
    "in a branch": lambda m, x: x if x.spatial_shape[2] < 1000 else None,
    "as text": lambda m, x: x if str(x.spatial_shape) == "[8, 9, 10]" else m.down(x),
    "returned": lambda m, x: (x, x.spatial_shape),
    "in a reshape": lambda m, x: m.down(x).dense().view(x.batch_size, 16, 4, 5),
}


@pytest.mark.parametrize("name", FOR_ONE_GRID)
def test_a_model_for_one_grid_refuses_another(device, name, tmp_path):
    model = trained(Custom(FOR_ONE_GRID[name])).to(device)
    kt.export_network(model, scene(100, (8, 9, 10), 1, 4, device), tmp_path / "model.safetensors")
    frozen = kt.load_network(tmp_path / "model.safetensors", device)
    with pytest.raises(ValueError, match="grid must be 8 x 9 x 10: the model sets its own spatial_shape"):
        frozen(scene(100, (8, 9, 14), 1, 4, device))
    assert_agree(frozen, model, scene(400, (8, 9, 10), 3, 4, device))


def test_a_model_for_one_batch_size_refuses_another():
    model, x = Custom(lambda m, x: m.down(x).features * len(range(x.batch_size))).eval(), small_scene(sp)
    frozen = kt.freeze(model, x)
    with pytest.raises(ValueError, match="batches must be 2: the model sets its own batch_size"):
        frozen(scene(100, x.spatial_shape, 3, 4, "cpu"))
    assert_agree(frozen, model, scene(100, (6, 6, 6), 2, 4, "cpu"))
