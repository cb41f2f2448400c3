"""Frozen and exported networks, against their eager forms."""

import copy
import ctypes
import json
import os
import pickle
import resource
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from dense_layers import random_cells
from random_networks import random_layers, small_scene, small_unet
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

import kernels_torch as kt
import kernels_torch.spconv as sp
from bench.peers.models import Backbone, UNet

STORED = Path(__file__).parents[4] / "tests/sparse_network/version_1.safetensors"
Pair = namedtuple("Pair", "first second")


def trained(model):
    """In eval(), with statistics and parameters that are not the identity."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d) and norm.track_running_stats:
            for values in (norm.running_mean, norm.running_var, *norm.parameters()):
                nn.init.uniform_(values, 0.5, 1.5)
            norm.running_mean -= 1
    return model.eval()


def scene(rows, grid, batches, channels, device, dtype=torch.float32):
    feats = torch.randn(rows, channels).to(device, dtype)
    return sp.SparseConvTensor(feats, random_cells(rows, batches, grid, device), grid, batches)


def assert_same(found, expected, tolerance=1e-5):
    assert type(found).__name__ in (type(expected).__name__, "Result")
    if isinstance(expected, sp.SparseConvTensor):
        assert (found.spatial_shape, found.batch_size) == (expected.spatial_shape, expected.batch_size)
        torch.testing.assert_close(found.indices, expected.indices)
        assert_same(found.features, expected.features, tolerance)
    elif isinstance(expected, torch.Tensor):
        largest = float(expected.abs().max()) if expected.numel() else 0
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * largest)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, tuple | list):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
    else:
        assert found == expected


@torch.no_grad()
def assert_agree(frozen, model, x, tolerance=1e-5):
    found = frozen(x)
    assert_same(found, model(x.replace_feature(x.features.clone())), tolerance)


class Custom(nn.Module):
    """A convolution, and then a function of this module and of the result."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.conv = sp.SubMConv3d(4, 4, 3)
        self.down = sp.SparseConv3d(4, 4, 2, 2, indice_key="down")
        self.norm = nn.BatchNorm1d(4, affine=False)
        self.linear = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.randn(4))
        self.inner = nn.Sequential(nn.Dropout(), nn.LayerNorm(4))
        nn.init.normal_(self.inner[1].bias)
        self.own = kt.nn.RMSNorm(4)
        self.grouped = sp.SparseSequential(
            sp.SubMConv3d(4, 4, 3, groups=4),
            nn.ReLU(),
            sp.SubMConv3d(4, 8, 1, groups=2),
            sp.SparseConv3d(8, 8, 2, 2, groups=8),
        )

    def forward(self, x):
        return self.function(self, self.conv(x))


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_agree_on_other_inputs(device, seed):
    layers, example = random_layers(sp, seed, device)
    model = sp.SparseSequential(*layers).eval()
    frozen = kt.freeze(model, example)
    grid = [size + seed % 2 * 3 for size in example.spatial_shape]
    other = scene(len(example.indices) // 3, grid, 3, example.features.shape[1], device)
    assert_agree(frozen, model, other)


@pytest.mark.parametrize(("network", "channels", "grid"), [(UNet, 6, (32, 32, 32)), (Backbone, 4, (41, 16, 16))])
def test_the_benchmark_networks_agree_on_other_inputs(device, network, channels, grid):
    dtype, rows = (torch.float16, 3000) if device.type == "cuda" else (torch.float32, 12)
    model = trained(network(sp)).to(device, dtype)
    frozen = kt.freeze(model, scene(rows // 3, grid, 1, channels, device, dtype))
    for _ in range(3 if device.type == "cuda" else 1):  # the later ones replay a graph
        assert_agree(
            frozen, model, scene(rows, grid, 2, channels, device, dtype), 5e-3 if dtype == torch.half else 1e-5
        )


def test_capacities_grow_and_results_are_the_callers_own(device):
    model = trained(small_unet(sp, device))
    grid = (30, 30, 30)
    clump = sp.SparseConvTensor(torch.randn(200, 4).to(device), random_cells(200, 1, (6, 6, 6), device), grid, 1)
    frozen = kt.freeze(model, clump)
    inputs = [scene(rows, grid, 1, 4, device) for rows in (200, 0, 1, 1500, 1500, 300)]
    results = [frozen(x) for x in inputs]
    with torch.no_grad():
        assert_same(results, [model(x) for x in inputs])
    assert torch.equal(frozen(inputs[-1]).features, results[-1].features)


def test_repeats_strides_int64_and_inference_mode(device):
    model = trained(small_unet(sp, device))
    with torch.inference_mode():
        frozen = kt.freeze(model, small_scene(sp, device))
        for _ in range(2):
            assert_agree(frozen, model, small_scene(sp, device))
    indices = torch.randint(0, 2, (4, 50), device=device).T
    x = sp.SparseConvTensor(torch.randn(50, 8, device=device)[:, ::2], indices, (8, 9, 10), 2)
    assert_agree(frozen, model, x)


def test_features_of_another_type_or_with_a_gradient(device):
    model, x = trained(small_unet(sp, device)), small_scene(sp, device)
    frozen = kt.freeze(model, x)
    for features in (x.features.double(), x.features.clone().requires_grad_()):
        found = frozen(x.replace_feature(features)).features
        assert not found.requires_grad
        assert_same(found, model(x).features.detach())


def in_place(m, x):
    kept, alias = x.features.clone(), x.features.detach()
    alias.mul_(m.gain).relu_()
    x.features += kept
    return x


def unused_work(m, x):
    x.indices[:, 0].bincount().cumsum(0) + x.features.tanh().sum()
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
    "containers": lambda m, x: {"a": Pair(x, [m.down(x), None]), "stride": 2, "wide": x.features.double()},
}


@pytest.mark.parametrize("name", EXPRESSIBLE)
def test_hand_written_code_is_recorded(device, name, tmp_path):
    model = trained(Custom(EXPRESSIBLE[name])).to(device)
    example = small_scene(sp, device)
    before = example.features.clone()
    kt.export_network(model, example, tmp_path / "model.safetensors")
    assert torch.equal(example.features, before)
    assert "_slide" not in vars(model.conv)
    assert not model._forward_hooks
    for frozen in (kt.freeze(model, example), kt.load_network(tmp_path / "model.safetensors", device)):
        assert_agree(frozen, model, scene(200, example.spatial_shape, 3, 4, device))


def edited_indices(m, x):
    x.indices[:, 1] //= 2
    return m.down(x)


def edited_slice(m, x):
    x.features[:, :2] = 0
    return x


def behind_pytorchs_back(tensor):
    """The tensor's floats, as a C++ extension sees them."""
    return (ctypes.c_float * tensor.numel()).from_address(tensor.untyped_storage().data_ptr())


def edited_by_an_extension(m, x):
    behind_pytorchs_back(x.features)[5] = 7
    return m.down(x)


INEXPRESSIBLE = {
    "a tensor in the module 'down' .* has edited it in place": edited_by_an_extension,
    "a constant .* or values": lambda m, x: x.features / max(behind_pytorchs_back(x.features)),
    "a slice .* would cut": lambda m, x: x.features[:5000].relu(),
    "a slice .* a larger input": lambda m, x: x.features[-5000:, :].relu(),
    "aten::clone .* order in memory": lambda m, x: (
        x.dense().contiguous(memory_format=torch.channels_last_3d).movedim(1, -1)
    ),
    "aten::native_layer_norm .* channels alone": lambda m, x: functional.layer_norm(x.features, x.features.shape),
    "aten::tanh in the module 'model'": lambda m, x: m.conv(x.replace_feature(x.features.tanh())),
    "aten::mul .* only one of its operands": lambda m, x: x.features * x.features,
    "aten::slice .* whole tensors": lambda m, x: x.features[:, :2].relu(),
    "aten::gelu .* exact": lambda m, x: functional.gelu(x.features, approximate="tanh"),
    "aten::cat .* only channels": lambda m, x: torch.cat([x.features, x.features]),
    "aten::relu .* one type": lambda m, x: x.features.double().relu(),
    "aten::add .* same for every row": lambda m, x: x.features + torch.ones(x.features.shape),
    "aten::div .* no such form": lambda m, x: x.features.div(2, rounding_mode="floor"),
    "running statistics": lambda m, x: functional.batch_norm(x.features, None, None, training=True),
    "reads values into Python": lambda m, x: x if x.features.sum() > 0 else -x.features,
    "tolist .* takes values out": lambda m, x: x.features * x.features.tolist()[0][0],
    "a constant in the module 'model' .* the input's size": lambda m, x: x.features / len(x.features),
    "what the model returns .* the input's size": lambda m, x: x.dense().view(x.batch_size, x.batch_size, -1),
    "or on chance": lambda m, x: x.features + torch.randn(4),
    "aten::select .* whole tensors": edited_indices,
    "aten::slice in the module 'model'": edited_slice,
    "changed the spatial_shape": lambda m, x: m.down(
        sp.SparseConvTensor(x.features, x.indices, [20] * 3, x.batch_size)
    ),
    "aten::constant_pad_nd .* no such layer": lambda m, x: sp.SparseGlobalMaxPool()(x),
    "output.1 is a tensor that does not come from the input": lambda m, x: (x, m.gain),
    "output is a set": lambda m, x: {1},
}


@pytest.mark.parametrize("message", INEXPRESSIBLE)
def test_what_a_network_cannot_do_is_named(message, tmp_path):
    with pytest.raises(kt.ExportError, match=message):
        kt.export_network(Custom(INEXPRESSIBLE[message]).eval(), small_scene(sp), tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


def own_coarse_grid(m, x):
    y = m.down(x)
    return m.conv(sp.SparseConvTensor(y.features, y.indices, [4, 4, 5], y.batch_size))


FOR_ONE_GRID = {
    "its own": lambda m, x: m.down(sp.SparseConvTensor(x.features, x.indices, [8, 9, 10], x.batch_size)),
    "its own coarse one": own_coarse_grid,
    "in a constant": lambda m, x: x.features / m.down(x).spatial_shape[2],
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


def test_a_lack_of_memory_on_the_wider_grid_does_not_fix_the_grid():
    x = small_scene(sp)

    def forward(m, y):
        if y.spatial_shape != x.spatial_shape:
            raise torch.OutOfMemoryError
        return m.down(y)

    with pytest.raises(kt.ExportError, match="memory ran out"):
        kt.freeze(Custom(forward).eval(), x)


def test_a_bad_model_example_or_input_is_named(tmp_path):
    model, x = Custom(lambda m, x: m.down(x).dense().flatten(1, 2)), small_scene(sp)
    with pytest.raises(kt.ExportError, match="training mode"):
        kt.freeze(model, x)
    with pytest.raises(TypeError, match="the example must be"):
        kt.freeze(model.eval(), x.features)
    with pytest.raises(kt.ExportError, match="some rows"):
        kt.freeze(model, scene(0, (8, 8, 8), 1, 4, "cpu"))
    with pytest.raises(ValueError, match="cell_size must be positive"):
        kt.export_network(model, x, tmp_path / "model", points=kt.PointGrid((0, 0, 0), (1, 0, 1)))
    frozen = kt.freeze(model, x)
    inputs = {
        r"features must have shape \[5, 4\]": scene(5, (8, 9, 10), 1, 3, "cpu"),
        "indices must have 3 axes": scene(5, (8, 9), 1, 4, "cpu"),
        "'down': window does not fit": scene(5, (1, 9, 9), 1, 4, "cpu"),
        "the model reshapes a dense": scene(5, (12, 9, 10), 1, 4, "cpu"),
    }
    for message, bad in inputs.items():
        with pytest.raises(ValueError, match=message):
            frozen(bad)
    assert_agree(frozen, model, x)
    with pytest.warns(UserWarning, match="down left out 1 rows"):
        frozen(sp.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 99, 0, 0]]), (8, 9, 10), 2))


def test_the_stored_file_of_version_1_gives_its_result(device):
    stored = load_file(STORED, str(device))
    x = sp.SparseConvTensor(stored["features"], stored["indices"], (8, 8, 8), 1)
    for dtype, tolerance in ((None, 1e-5), (torch.float16, 5e-3)):
        found = kt.load_network(STORED, device, dtype)(x)
        assert found["map"].dtype == (dtype or torch.float32)
        assert_same(
            [found["rows"].features.float(), found["map"].float()],
            [stored["target"], stored["dense_target"]],
            tolerance,
        )


def test_a_bad_file_is_named(tmp_path):
    path = tmp_path / "bad.safetensors"
    with safe_open(STORED, "pt") as file:
        good = file.metadata()
    tensors, layers = load_file(STORED), json.loads(good["layers"])
    changes = {
        "the version '2'": ({}, {"version": "2"}),
        "tensors but no layers": ({}, {"format": "pt"}),
        "'stem.weight' is missing": ({"stem.weight": None}, {}),
        r"'stem.bias' must be \[4\], not \[5\]": ({"stem.bias": torch.ones(5)}, {}),
        "'stem.bias' has a value that is not finite": ({"stem.bias": torch.full((4,), torch.nan)}, {}),
        "layers cannot be read as JSON": ({}, {"layers": "[" * 100_000}),
        "layer 1: the field 'heads' is unknown": ({}, {"layers": json.dumps([layers[0], layers[1] | {"heads": 2}])}),
        "the field 'grid' must be a string": ({}, {"layers": '[{"grid": null}]'}),
        "returns has an unknown form": ({}, {"returns": '{"tensor": 9}'}),
    }
    for message, (changed, metadata) in changes.items():
        save_file({name: t for name, t in (tensors | changed).items() if t is not None}, path, good | metadata)
        with pytest.raises(ValueError, match=f"bad.safetensors: .*{message}"):
            kt.load_network(path)
    path.write_bytes(STORED.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"bad\.safetensors: .*incomplete"):
        kt.load_network(path)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_frozen_network_runs_by_itself(device, duplicate):
    model, x = trained(small_unet(sp, device)), small_scene(sp, device)
    frozen = kt.freeze(model, x)
    expected = frozen(x).features
    other = duplicate(nn.Sequential(frozen))
    del frozen
    assert torch.equal(other(x).features, expected)


def test_an_export_has_the_umasks_mode_and_a_failed_one_leaves_the_old_file(tmp_path):
    model, x, path = trained(small_unet(sp)), small_scene(sp), tmp_path / "model.safetensors"
    mask, limits = os.umask(0o027), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        kt.export_network(model, x, path)
        old = path.read_bytes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(OSError, match="too large"):
            kt.export_network(model, x, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        os.umask(mask)
    assert (list(tmp_path.iterdir()), path.read_bytes(), path.stat().st_mode & 0o777) == ([path], old, 0o640)


def test_unused_tensors_of_any_type_are_ignored_and_a_prefix_is_pointed_out(tmp_path):
    path, tensors = tmp_path / "model.safetensors", load_file(STORED)
    with safe_open(STORED, "pt") as file:
        metadata = file.metadata()
    kinds = (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2, torch.complex64)
    save_file(tensors | {str(kind): torch.zeros(8, dtype=torch.uint8).view(kind) for kind in kinds}, path, metadata)
    x = sp.SparseConvTensor(tensors["features"], tensors["indices"], (8, 8, 8), 1)
    assert_same(kt.load_network(path)(x)["rows"].features, tensors["target"])
    save_file({f"module.{name}": tensor for name, tensor in tensors.items()}, path, metadata)
    with pytest.raises(ValueError, match=r"'stem.weight' is missing; the nearest is 'module.stem.weight'"):
        kt.load_network(path)
