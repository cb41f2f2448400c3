import pytest
import torch
from support import FLOATS, GRID, assert_parity, dense_conv, densify, leaf, voxels
from torch.nn import functional

import kernels_torch as kt


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "dilation"),
    [(64, 72, (3, 3, 3), (1, 1, 1)), (3, 16, (5, 3, 1), (1, 2, 1)), (16, 7, (1, 1, 1), (1, 1, 1))],
)
def test_matches_dense_convolution(device, dtype, inputs, outputs, kernel, dilation):
    coords = voxels(300, device)
    tensors = [leaf(*shape, device=device, dtype=dtype) for shape in [(300, inputs), (outputs, *kernel, inputs)]]
    assert_parity(
        lambda feats, weight, bias: kt.sparse_submanifold_conv3d(feats, coords, GRID, weight, bias, None, dilation)[0],
        lambda feats, weight, bias: dense_conv(feats, coords.cpu(), weight, bias, dilation),
        [*tensors, leaf(outputs, device=device, dtype=dtype)],
    )


def test_a_cache_serves_later_layers_as_it_is(device):
    coords, feats = voxels(300, device), leaf(300, 8, device=device)
    weight = leaf(8, 3, 3, 3, 8, device=device)
    out, cache = kt.sparse_submanifold_conv3d(feats, coords, torch.Size([2, 8, *GRID]), weight, None, None, (1, 1, 1))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        again, same = kt.sparse_submanifold_conv3d(feats, coords, GRID, weight, None, cache, (1, 1, 1))
    assert {event.name for event in profile.events() if event.name.startswith("kernels_torch::")} == {
        "kernels_torch::sparse_conv"
    }
    assert same is cache
    assert torch.equal(again, out)
    copied = kt.sparse_conv(feats, weight.flatten(1, 3), None, cache.neighbors.clone(), cache.plan.clone())
    assert torch.equal(copied, out)
    assert kt.sparse_submanifold_conv3d(feats, coords, GRID, weight, None, None, 1, False)[1] is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_no_rows_give_no_output_and_zero_gradients(device, dtype):
    feats, weight, bias = (leaf(*shape, device=device, dtype=dtype) for shape in [(0, 8), (4, 3, 3, 3, 8), (4,)])
    out, cache = kt.sparse_submanifold_conv3d(feats, voxels(0, device), GRID, weight, bias, None, (1, 1, 1))
    assert (out.shape, out.dtype) == ((0, 4), dtype)
    kt.sparse_submanifold_conv3d(feats, voxels(0, device), GRID, weight, bias, cache, (1, 1, 1))[0].sum().backward()
    assert weight.grad.eq(0).all()
    assert bias.grad.eq(0).all()


def test_a_strided_map_of_ones_own_matches_dense_convolution(device):
    coords = voxels(300, "cpu")
    rows = densify(torch.arange(1, 301)[:, None], coords)[:, 0] - 1
    neighbors = rows.unfold(1, 2, 2).unfold(2, 2, 2).unfold(3, 2, 2).reshape(-1, 8).to(device, torch.int32)

    def theirs(feats, weight):
        kernel = weight.unflatten(1, (2, 2, 2)).permute(0, 4, 1, 2, 3)
        return functional.conv3d(densify(feats[:, 2:7], coords), kernel, stride=2).movedim(1, -1).flatten(0, 3)

    inputs = [leaf(300, 9, device=device), leaf(6, 8, 5, device=device)]
    assert_parity(lambda feats, weight: kt.sparse_conv(feats[:, 2:7], weight, None, neighbors), theirs, inputs)


@pytest.mark.parametrize("frozen", [None, 0, 1, 2])
def test_gradcheck_with_repeated_coordinates(device, frozen):
    coords = torch.randint(0, 2, (14, 4), dtype=torch.int32).to(device)
    inputs = [leaf(*shape, device=device) for shape in [(14, 2), (2, 3, 1, 3, 2), (2,)]]
    assert torch.autograd.gradcheck(
        lambda feats, weight, bias: kt.sparse_submanifold_conv3d(feats, coords, GRID, weight, bias)[0],
        [x.requires_grad_(i != frozen) for i, x in enumerate(inputs)],
    )


def test_autocast_runs_in_16_bits_and_gives_float_gradients(device):
    coords = voxels(100, device)
    feats, weight = (leaf(*shape, device=device, dtype=torch.float32) for shape in [(100, 8), (8, 3, 3, 3, 8)])
    with torch.autocast(device.type, torch.bfloat16):
        out, _ = kt.sparse_submanifold_conv3d(feats, coords, GRID, weight)
    assert torch.equal(out, kt.sparse_submanifold_conv3d(feats.bfloat16(), coords, GRID, weight.bfloat16())[0])
    out.sum().backward()
    assert weight.grad.dtype == torch.float32


def test_tf32_follows_pytorchs_switch_for_matmul(cuda, monkeypatch):
    feats, weight = torch.full((1, 32), 1 + 2**-14, device=cuda), torch.ones(32, 1, 1, 1, 32, device=cuda)
    assert kt.sparse_submanifold_conv3d(feats, voxels(1, cuda), GRID, weight)[0].eq(32 + 2**-9).all()
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert kt.sparse_submanifold_conv3d(feats, voxels(1, cuda), GRID, weight)[0].eq(32).all()


@pytest.mark.parametrize("taps", [1, 2, 27, 125])
def test_the_plan_tensor_is_large_enough_at_any_size(cuda, taps):
    for rows in (1, 127, 129, 40_001, 1_000_001):
        neighbors = torch.arange(rows, device=cuda, dtype=torch.int32)[:, None].repeat(1, taps)
        out = kt.sparse_conv(torch.ones(rows, 1, device=cuda), torch.ones(1, taps, 1, device=cuda), None, neighbors)
        assert out.eq(taps).all()
