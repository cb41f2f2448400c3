"""Level and Map: what they keep, and that each result is that of the map's own neighbours."""

import copy
import gc
import random
import weakref

import pytest
import torch
from dense_layers import random_window
from support import GRID, assert_parity, gathered, leaf, operators_of, voxels

import kernels_torch as kt


def random_map(seed, device):
    """Of any kind, on one to three axes, with repeats. Every other level has no grid, and negative coordinates."""
    chance = random.Random(seed)
    axes, has_grid = 1 + seed % 3, seed % 2 == 0
    coords = torch.randint(0, 7, (90, axes + 1), device=device) - (0 if has_grid else 4)
    level = kt.Level(coords, 7, [20] * axes) if has_grid else kt.Level(coords)
    window, options = random_window(seed, axes), {"share_repeats": chance.random() < 0.7}
    return [
        lambda: level.submanifold(3, chance.choice([1, 2]), planned=chance.random() < 0.6, **options),
        lambda: level.strided(*window, transposed=chance.random() < 0.3),
        lambda: level.onto(kt.Level(coords.flip(0) // 2), *window, **options),
        lambda: level.strided(*window).inverse(),
        lambda: level.submanifold().inverse(),
    ][seed % 5]()


@pytest.mark.parametrize("seed", range(30))
def test_layers_in_any_order_follow_the_neighbours(device, seed):
    torch.manual_seed(seed)
    made = random_map(seed, device)
    neighbors, rows = made.neighbors.cpu(), len(made.in_level.coords)
    taps = neighbors.shape[1]
    assert len(neighbors) == len(made.out_level.coords)
    exists = (neighbors >= 0).sum(1, keepdim=True).clamp_min(1)
    eye = torch.eye(4, dtype=torch.float64)[:, None]
    layers = [
        (lambda m, x, w: kt.sparse_conv(x, w, None, m), lambda x, w: gathered(x, w, neighbors), 4),
        (lambda m, x, w: kt.sparse_conv(x, w, None, m, groups=4), lambda x, w: gathered(x, w * eye, neighbors), 1),
        (
            lambda m, x, w: kt.sparse_avg_pool(x, m) * w.sum(),
            lambda x, w: gathered(x, eye.expand(4, taps, 4), neighbors) / exists * w.sum(),
            1,
        ),
    ]
    for ours, theirs, inputs in random.Random(seed).sample(layers * 2, 6):
        used = copy.deepcopy(made) if torch.rand(()) < 0.2 else made
        tensors = [leaf(rows, 4, device=device), leaf(4, taps, inputs, device=device)]
        assert_parity(lambda *x, ours=ours, used=used: ours(used, *x), theirs, tensors)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_level_without_a_grid_takes_any_sign(device, transposed):
    coords = voxels(200, device)
    inside = kt.Level(coords + 4, 6, (20, 20, 20)).strided(3, 2, 1, transposed=transposed)
    free = kt.Level(coords - 8).strided(3, 2, 1, transposed=transposed)
    moved = torch.tensor([12, *[24 if transposed else 6] * 3], device=device)
    assert torch.equal(free.out_level.coords + moved, inside.out_level.coords.long())
    assert torch.equal(free.neighbors, inside.neighbors)
    assert (free.out_level.grid, inside.out_level.grid) == (None, [39 if transposed else 10] * 3)
    assert kt.strided_map(torch.tensor([[0, -3], [0, -4], [0, 1]], device=device), None, None, 2, 2)[0].tolist() == [
        [0, -2],
        [0, 0],
    ]


def test_a_level_builds_each_map_once_and_ignores_later_edits(device):
    coords = voxels(200, device)
    level, expected = kt.Level(coords, 2, GRID), kt.submanifold_map(coords)
    assert level.is_of(coords) and level.is_of(coords.view_as(coords))  # noqa: PT018
    assert not level.is_of(coords.clone())
    coords.zero_()
    assert not level.is_of(coords)

    def use():
        down = level.strided(2, 2)
        return level.submanifold(), down.out_level.submanifold(), down.inverse(), down.inverse()

    assert operators_of(lambda: (use(), use())) == {"submanifold_map": 2, "strided_map": 1, "inverse_map": 2}
    level.submanifold().neighbors.zero_()
    assert torch.equal(level.submanifold().neighbors, expected)


def test_nothing_outlives_its_last_user(device):
    gc.disable()
    try:
        level = kt.Level(voxels(50, device))
        neighbors = kt.submanifold_map(level.coords)
        plan = kt.sparse_conv_plan(neighbors)
        alive = [weakref.ref(each) for each in (level, level.strided(2, 2).inverse(), neighbors, plan)]
        del level, neighbors, plan
        assert [each() for each in alive] == [None] * 4
    finally:
        gc.enable()


def test_bad_arguments_are_named(device):
    level = kt.Level(torch.tensor([[0, 2**30]], device=device))
    weight = torch.ones(1, 3, 1, device=device)
    for call, message in [
        (lambda: kt.Level(level.coords, 1), "batches and grid must be given together"),
        (lambda: level.strided(2, 2, transposed=True), "beyond int32"),
        (lambda: level.strided(2, 2, out_grid=[4]), "no_grid excludes"),
        (lambda: kt.sparse_conv(torch.ones(2, 1, device=device), weight, None, level.strided(3)), "1 input rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
