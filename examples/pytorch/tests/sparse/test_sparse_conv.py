import copy
import functools
import itertools

import pytest
import torch
from dense_layers import random_cells
from support import (
    FLOATS,
    GRID,
    assert_parity,
    assert_roughly,
    dense_conv,
    densify,
    gathered,
    leaf,
    operators_of,
    voxels,
)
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
    layer = (feats, coords, GRID, weight, None, cache, (1, 1, 1))
    assert operators_of(lambda: kt.sparse_submanifold_conv3d(*layer)) == {"sparse_conv": 1}
    again, same = kt.sparse_submanifold_conv3d(*layer)
    assert same is cache
    assert torch.equal(again, out)
    copied = kt.sparse_conv(feats, weight.flatten(1, 3), None, cache.neighbors)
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


def assert_follows(neighbors, plan, in_rows):
    inputs = [leaf(*s, device=neighbors.device, dtype=torch.half) for s in [(in_rows, 16), (8, neighbors.shape[1], 16)]]
    assert_parity(
        lambda feats, weight: kt.sparse_conv(feats, weight, None, neighbors, plan),
        lambda feats, weight: gathered(feats, weight, neighbors.cpu()),
        inputs,
    )


def test_a_plan_takes_the_coordinates_of_its_rows(device):
    coords = voxels(300, device)
    neighbors = kt.submanifold_map(coords).clone()
    assert_follows(neighbors, kt.sparse_conv_plan(neighbors, coords.long()), 300)
    with pytest.raises(ValueError, match="coords must have the 300 rows of neighbors"):
        kt.sparse_conv_plan(neighbors, coords[1:])


def test_many_shuffled_rows_are_convolved_in_order_of_place(cuda):
    coords = random_cells(700_000, 2, (128, 128, 128), cuda)
    cache = kt.Level(coords).submanifold()
    feats, weight = (torch.randint(-3, 4, shape, device=cuda).float() for shape in [(700_000, 4), (4, 27, 4)])
    out = kt.sparse_conv(feats, weight, None, cache)
    assert torch.equal(out, gathered(feats, weight, cache.neighbors))


def test_layers_of_any_width_share_a_map_and_its_schedule(device):
    coords = voxels(300, device)
    widths = [40, 40, 72, 40, 40]

    def stack(layer):
        return lambda feats, *weights: functools.reduce(layer, weights, feats)

    shapes = [(300, 40), *((outputs, 3, 3, 3, inputs) for inputs, outputs in itertools.pairwise(widths))]
    neighbors = kt.submanifold_map(coords, 3)
    for _ in range(2):
        assert_parity(
            stack(lambda feats, weight: kt.sparse_conv(feats, weight.flatten(1, 3), None, neighbors)),
            stack(lambda feats, weight: dense_conv(feats, coords.cpu(), weight, None)),
            [leaf(*shape, device=device, dtype=torch.float32, scale=0.1) for shape in shapes],
        )


def test_rows_may_share_an_input(device):
    feats, weight = torch.ones(1, 1, device=device, requires_grad=True), torch.ones(1, 1, 1, device=device)
    kt.sparse_conv(feats, weight, None, torch.zeros(8, 1, device=device, dtype=torch.int32)).sum().backward()
    assert feats.grad.item() == 8
    assert_follows(torch.randint(-1, 45, (500, 3), device=device), None, 40)


def test_a_square_map_need_not_be_symmetric(device):
    assert_follows(torch.randint(-1, 200, (200, 27), device=device, dtype=torch.int32), None, 200)


def test_an_entry_beyond_int32_adds_nothing(device):
    assert_follows(torch.tensor([[0, 2**32 + 1], [1 - 2**32, 1]], device=device), None, 2)


def test_a_plan_follows_its_map_when_that_is_edited_moved_or_swapped(device):
    own, other, loaded = (kt.submanifold_map(voxels(300, where)) for where in (device, device, "cpu"))
    plan = kt.sparse_conv_plan(own)
    assert_follows(other, plan, 300)
    assert_follows(loaded.to(device), kt.sparse_conv_plan(loaded).to(device), 300)
    assert_follows(own, plan, 300)
    own[:, 3] = 5
    assert_follows(own, plan, 300)
    other.data = own.clone()
    assert_follows(other, None, 300)
    with torch.inference_mode():
        neighbors = other.clone()
        plan = kt.sparse_conv_plan(neighbors)
        neighbors[:, 0] = 1
    assert_follows(neighbors, plan, 300)


@pytest.mark.parametrize("how", ["inference mode", "other coords", "edited coords", "copied"])
def test_a_cache_never_gives_another_result(device, how):
    coords = voxels(300, device)
    with torch.inference_mode(how == "inference mode"):
        cache = kt.Level(voxels(300, device) if how == "other coords" else coords).submanifold()
    if how == "edited coords":
        coords.copy_(voxels(300, device))
    if how == "copied":
        coords, cache = copy.deepcopy((coords, cache))
    assert_parity(
        lambda feats, weight: kt.sparse_submanifold_conv3d(feats, coords, GRID, weight, None, cache)[0],
        lambda feats, weight: dense_conv(feats, coords.cpu(), weight, None),
        [leaf(300, 4, device=device), leaf(4, 3, 3, 3, 4, device=device)],
    )


def test_an_up_to_date_plan_is_used(cuda):
    coords = voxels(300, cuda)
    made, kept, own = kt.Level(coords).submanifold(), kt.submanifold_map(coords), kt.submanifold_map(coords).clone()
    feats, weight = (leaf(*shape, device=cuda, dtype=torch.half) for shape in [(300, 16), (16, 27, 16)])

    def plans(*map_and_plan):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            kt.sparse_conv(feats, weight, None, *map_and_plan)
            torch.cuda.synchronize()
        return sum("fill_tiles" in event.name for event in profile.events())

    plan = kt.sparse_conv_plan(own)
    assert [plans(made), plans(kept), plans(kept), plans(own, plan), plans(own, plan.clone())] == [0, 1, 0, 0, 1]
    with torch.cuda.stream(torch.cuda.Stream()):
        assert [plans(made), plans(own, plan)] == [0, 0]


def test_without_a_cache_the_map_is_built_in_parts(device):
    coords = (torch.rand(1, 50, 50, 50, device=device) < 0.55).nonzero().int()
    feats, weight = torch.randn(len(coords), 1, device=device), torch.randn(2, 3, 1, 3, 1, device=device)
    layer = (feats, coords, (50, 50, 50), weight, weight[:, 0, 0, 0, 0])
    assert operators_of(lambda: kt.sparse_submanifold_conv3d(*layer, None, 2, False)) == {"sparse_conv_in_parts": 1}
    torch.testing.assert_close(*(kt.sparse_submanifold_conv3d(*layer, None, 2, keep)[0] for keep in (False, True)))


def test_without_a_cache_the_peak_of_memory_is_lower(cuda):
    coords = (torch.rand(1, 100, 100, 100, device=cuda) < 0.6).nonzero().int().contiguous()
    feats, weight = (torch.randn(shape, device=cuda).half() for shape in [(len(coords), 64), (64, 3, 3, 3, 64)])

    def beyond_the_output(keep):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        kt.sparse_submanifold_conv3d(feats, coords, (100, 100, 100), weight, cache_neighbor_map=keep)
        return torch.cuda.max_memory_allocated() - before - feats.nbytes

    assert beyond_the_output(False) < beyond_the_output(True) / 2


def test_coordinates_from_nonzero(device):
    mask = torch.rand(2, *GRID, device=device) < 0.3
    expected = kt.submanifold_map(mask.nonzero().int().contiguous())
    for coords in (mask.nonzero(), mask.nonzero().int(), mask.nonzero().short()):
        assert torch.equal(kt.submanifold_map(coords), expected)


def test_float_weights_beside_16_bit_features(device):
    neighbors = torch.randint(-1, 30, (30, 3), device=device)
    inputs = [leaf(30, 8, device=device, dtype=torch.bfloat16), leaf(4, 3, 8, device=device, dtype=torch.float32)]
    assert kt.sparse_conv(*inputs, None, neighbors).dtype == torch.bfloat16
    assert_parity(
        lambda *x: kt.sparse_conv(*x, None, neighbors), lambda *x: gathered(*x, neighbors.cpu()), inputs, assert_roughly
    )


@pytest.mark.parametrize("rows", [4096, 65_536, 1_000_000, 4_000_000])
def test_a_long_weight_gradient_is_within_twice_the_error_of_cublas(cuda, rows):
    feats, d_output = (torch.rand(rows, 512, device=cuda, dtype=torch.half) / 16 for _ in range(2))
    weight = torch.zeros(512, 27, 512, device=cuda, dtype=torch.half, requires_grad=True)
    neighbors = torch.arange(rows, device=cuda, dtype=torch.int32)[:, None].repeat(1, 27)
    (ours,) = torch.autograd.grad(kt.sparse_conv(feats, weight, None, neighbors), weight, d_output)
    exact = sum(a.double().T @ b.double() for a, b in zip(d_output.split(1 << 18), feats.split(1 << 18), strict=True))
    error, cublas = ((sums / exact - 1).square().mean().sqrt() for sums in (ours.transpose(0, 1), d_output.T @ feats))
    assert error <= 2 * cublas
