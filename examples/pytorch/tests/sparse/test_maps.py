"""The maps, beside what a dense convolution of the rows' numbers finds."""

import pytest
import torch
from dense_layers import dense_map, gather, random_cells, random_window
from support import assert_parity, gathered, leaf

import kernels_torch as kt

GRID = (9, 7, 8)


def scene(seed, device):
    torch.manual_seed(seed)
    grid = GRID[: 1 + seed % 3]
    return random_cells(torch.Size(grid).numel() // 2, 2, grid, device), grid


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_strided_inverse_and_given_outputs(device, seed, transposed):
    coords, grid = scene(seed, device)
    window = random_window(seed, len(grid))
    expected = dense_map(coords, 2, grid, *window, transposed)
    out_coords, neighbors = kt.strided_map(coords, 2, grid, *window, transposed=transposed)
    assert out_coords.tolist() == expected.ge(0).any(1).nonzero().tolist()
    assert torch.equal(neighbors.cpu(), gather(expected, out_coords))

    chosen = random_cells(20, 2, expected.shape[2:], device)
    onto = kt.map_onto(coords, chosen, *window, transposed=transposed)
    assert torch.equal(onto.cpu(), gather(expected, chosen))
    back = kt.map_onto(out_coords, coords, *window, transposed=not transposed)
    assert torch.equal(kt.inverse_map(neighbors, coords), back)


@pytest.mark.parametrize("seed", range(3))
def test_submanifold(device, seed):
    coords, grid = scene(seed, device)
    kernel, dilation = (3, 5, 1)[: len(grid)], (2, 1, 1)[: len(grid)]
    expected = dense_map(coords, 2, grid, kernel, 1, (2, 2, 0)[: len(grid)], dilation)
    assert torch.equal(kt.submanifold_map(coords, kernel, dilation).cpu(), gather(expected, coords))


def test_a_repeat_reads_what_its_first_row_reads(device):
    coords = torch.tensor([[0, 4], [0, 5], [0, 4], [0, 6], [0, 5]], device=device)
    assert kt.submanifold_map(coords).tolist() == [[-1, 0, 1], [0, 1, 3], [-1, 2, -1], [1, 3, -1], [-1, 4, -1]]
    shared = kt.submanifold_map(coords, share_repeats=True)
    assert shared.tolist() == [[-1, 0, 1], [0, 1, 3], [-1, 2, 1], [1, 3, -1], [0, 4, 3]]
    _, strided = kt.strided_map(coords, 1, [8], 2, 2)
    assert strided.tolist() == [[0, 1], [3, -1]]
    assert kt.inverse_map(strided, coords).tolist() == [[0, -1], [-1, 0], [-1, -1], [1, -1], [-1, -1]]
    assert kt.inverse_map(strided, coords, share_repeats=True).tolist() == [[0, -1], [-1, 0], [0, -1], [1, -1], [-1, 0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("share", [False, True])
def test_every_kind_of_map_gives_exact_gradients_with_repeats(device, dtype, share):
    coords = torch.randint(0, 4, (300, 4), device=device, dtype=torch.int32)
    out_coords, strided = kt.strided_map(coords, 4, (4, 4, 4), 3, 2, 1)
    for neighbors, rows in [
        (kt.submanifold_map(coords, share_repeats=share), 300),
        (kt.inverse_map(strided, coords, share_repeats=share), len(out_coords)),
        (strided, 300),
        (kt.map_onto(out_coords, coords, 3, 2, 1, transposed=True, share_repeats=share), len(out_coords)),
    ]:
        assert_parity(
            lambda *x, neighbors=neighbors: kt.sparse_conv(*x, None, neighbors),
            lambda *x, neighbors=neighbors: gathered(*x, neighbors.cpu()),
            [leaf(*shape, device=device, dtype=dtype) for shape in [(rows, 16), (8, 27, 16)]],
            near_after_two_roundings,
        )


def near_after_two_roundings(actual, expected):
    """The gradients of a coordinate's rows are summed, and rounded, before the convolution."""
    error = (actual.cpu().double() - expected).abs().max()
    assert error <= max(torch.finfo(actual.dtype).eps, 1e-13) * expected.abs().max()


def test_lookup_gives_the_lowest_row(device):
    coords, queries = (torch.randint(-2, 3, (rows, 3), device=device) for rows in (100, 200))
    rows = coords.tolist()
    expected = [rows.index(query) if query in rows else -1 for query in queries.tolist()]
    assert kt.lookup_coordinates(coords, queries).tolist() == expected


def test_rows_outside_the_grid_are_left_out_with_a_warning(device):
    coords = torch.tensor([[0, -1], [0, 2], [0, 4], [1, 2]], device=device)
    with pytest.warns(UserWarning, match=r"outside the 1 batches or the grid \[4\]"):
        out_coords, neighbors = kt.strided_map(coords, 1, [4], 2, 2)
    assert (out_coords.tolist(), neighbors.tolist()) == ([[0, 1]], [[1, -1]])


def test_bad_arguments_are_named(device):
    coords = random_cells(5, 1, GRID, device)
    for call, message in [
        (lambda: kt.submanifold_map(coords, 2), "kernel"),
        (lambda: kt.submanifold_map(coords, (3, 3)), "kernel must have an entry for each of the 3 axes"),
        (lambda: kt.submanifold_map(coords.repeat(1, 2)), "one to three axes"),
        (lambda: kt.strided_map(coords, 1, GRID, 2, 0), "stride"),
        (lambda: kt.strided_map(coords, 1, GRID[:2], 2), "grid must have an entry"),
        (lambda: kt.map_onto(coords, coords[:, :3], 2), "out_coords must have the 3 axes"),
        (lambda: kt.lookup_coordinates(coords, coords[0]), "queries must have 2 dimensions"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
