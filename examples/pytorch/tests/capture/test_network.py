"""Frozen and exported networks, against their eager forms."""

import copy
import json
import os
import pickle
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from dense_layers import random_cells
from frozen_networks import Custom, assert_agree, assert_same, scene, trained
from random_networks import random_layers, small_scene, small_unet
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import kernels_torch as kt
import kernels_torch.spconv as sp
from bench.peers.models import Backbone, UNet

STORED = Path(__file__).parents[4] / "tests/sparse_network/version_1.safetensors"


@pytest.mark.parametrize("seed", range(12))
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
    learnt = x.replace_feature(x.features.clone().requires_grad_())
    with pytest.raises(ValueError, match="need a gradient"):
        frozen(learnt)
    with torch.no_grad():
        for other in (x.replace_feature(x.features.double()), learnt):
            assert_same(frozen(other).features, model(x).features)


def test_its_state_dict_is_its_weights(device):
    model, x = trained(small_unet(sp, device)), small_scene(sp, device)
    frozen, other = (nn.Sequential(kt.freeze(each, x)) for each in (model, small_unet(sp, device).eval()))
    state = frozen.state_dict()
    assert state["0.1.running_mean"].equal(model[1].running_mean.cpu())
    other.load_state_dict(state)
    assert_agree(other, model, x)
    state["0.0.weight"].mul_(2)
    model[0].weight.data.mul_(2)
    assert_agree(frozen, model, x)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*0.0.bias.*Unexpected.*0.more.*0.0.weight must be \[16"):
        other.load_state_dict({"0.0.weight": torch.ones(3), "0.more": torch.ones(1)})


def test_it_follows_a_change_of_type_or_device_and_autocast(device):
    model, x = trained(small_unet(sp, device)), small_scene(sp, device)
    frozen = kt.freeze(copy.deepcopy(model).cpu(), small_scene(sp)).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        assert_agree(frozen, model, x, 0.03)
    assert_agree(frozen, model, x)
    assert_agree(frozen.half(), model.half(), x.replace_feature(x.features.half()), 5e-3)


@pytest.mark.parametrize("seed", [1, 2])
@torch.no_grad()
def test_eager_layers_lead_back_along_a_frozen_encoders_maps(device, seed, tmp_path):
    layers, example = random_layers(sp, seed, device)
    axes, width = len(example.spatial_shape), layers[3].out_channels
    up = sp.conv.SparseConvolution(axes, width, width, 2, 2, transposed=True, output_padding=1, indice_key=7)
    back = sp.conv.SparseConvolution(axes, width, width, 2, inverse=True, indice_key=7)
    encoder, decoder = (
        sp.SparseSequential(*part).to(device).eval() for part in ([*layers[:4], up], [back, *layers[4:]])
    )
    kt.export_network(encoder, example, tmp_path / "encoder.safetensors")
    x = scene(150, [size + 1 for size in example.spatial_shape], 3, example.features.shape[1], device)
    expected = decoder(encoder(x))
    assert_same(decoder(kt.load_network(tmp_path / "encoder.safetensors", device)(x)), expected)


def test_memory_follows_the_input(cuda):
    model = trained(small_unet(sp, cuda))
    frozen, small = kt.freeze(model, small_scene(sp, cuda)), scene(2000, (30, 30, 30), 1, 4, cuda)
    before = torch.cuda.memory_allocated()
    frozen(scene(1_300_000, (200, 200, 200), 1, 4, cuda))
    assert torch.cuda.memory_allocated() > before + 2**28
    frozen(small)
    assert torch.cuda.memory_allocated() < before + 2**25
    assert_agree(frozen, model, small)


def test_another_thread_may_wait_for_the_gpu_while_it_meets_new_sizes(cuda):
    model = trained(small_unet(sp, cuda))
    frozen, done = kt.freeze(model, small_scene(sp, cuda)), threading.Event()

    def wait():
        while not done.is_set():
            torch.cuda.synchronize()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait)
        try:
            for size in range(60):
                assert_agree(frozen, model, scene(200, (9 + size // 3, 9, 9), 1, 4, cuda))
        finally:
            done.set()
        waiting.result()


def test_a_bad_model_example_or_input_is_named(tmp_path):
    model, x = Custom(lambda m, x: m.down(x).dense()), small_scene(sp)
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
        "the version '3'": ({}, {"version": "3"}),
        "tensors but no layers": ({}, {"format": "pt"}),
        "'stem.weight' is missing": ({"stem.weight": None}, {}),
        r"'stem.bias' must be \[4\], not \[5\]": ({"stem.bias": torch.ones(5)}, {}),
        "'stem.bias' has a value that is not finite": ({"stem.bias": torch.full((4,), torch.nan)}, {}),
        "layers cannot be read as JSON": ({}, {"layers": "[" * 100_000}),
        "layer 1: the field 'heads' is unknown": ({}, {"layers": json.dumps([layers[0], layers[1] | {"heads": 2}])}),
        "the field 'grid' must be a string": ({}, {"layers": '[{"grid": null}]'}),
        "returns has keys of an unknown form": ({}, {"returns": '{"sparse": 0, "keys": [["down", []]]}'}),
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
    kinds = [getattr(torch, name, torch.complex64) for name in ("float8_e8m0fnu", "float4_e2m1fn_x2", "complex64")]
    save_file(tensors | {str(kind): torch.zeros(8, dtype=torch.uint8).view(kind) for kind in kinds}, path, metadata)
    x = sp.SparseConvTensor(tensors["features"], tensors["indices"], (8, 8, 8), 1)
    assert_same(kt.load_network(path)(x)["rows"].features, tensors["target"])
    save_file({f"module.{name}": tensor for name, tensor in tensors.items()}, path, metadata)
    with pytest.raises(ValueError, match=r"'stem.weight' is missing; the nearest is 'module.stem.weight'"):
        kt.load_network(path)
