"""The steps around a convolution: its epilogue, pooling, dense tensors and voxels."""

import pytest
import torch
from dense_layers import gather, random_cells, scatter
from support import FLOATS, GRID, assert_near, assert_parity, gathered, leaf, operators_of, voxels
from torch.nn import functional

import kernels_torch as kt


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", ["none", "relu", "leaky_relu", "silu", "gelu"])
def test_the_epilogue(device, dtype, activation):
    neighbors = kt.submanifold_map(voxels(200, device))
    shapes = [(200, 16), (24, 27, 16), (24,), (200, 24), *[(24,)] * 4]
    inputs = [leaf(*shape, device=device, dtype=dtype, scale=0.5) for shape in shapes]
    inputs[-1].data.abs_()

    def ours(feats, weight, bias, residual, scale, shift, mean, variance):
        norm = {"mean": mean, "variance": variance, "eps": 0.25, "scale": scale, "shift": shift}
        return kt.sparse_conv_fused(feats, weight, bias, neighbors, **norm, residual=residual, activation=activation)

    def theirs(feats, weight, bias, residual, scale, shift, mean, variance):
        x = (gathered(feats, weight, neighbors.cpu()) + bias - mean) / (variance + 0.25).sqrt() * scale + shift
        return x + residual if activation == "none" else getattr(functional, activation)(x + residual)

    with torch.no_grad():
        assert_near(ours(*inputs), theirs(*(x.cpu().double() for x in inputs)))
    if dtype == torch.float64:
        assert_parity(ours, theirs, inputs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [0, 300])
def test_without_a_map_the_epilogue_follows_a_linear_layer(device, dtype, rows):
    inputs = [leaf(*shape, device=device, dtype=dtype, scale=0.5) for shape in [(rows, 40), (24, 1, 40), (24,)]]

    def ours(feats, weight, bias):
        return kt.sparse_conv_fused(feats, weight, bias, None, activation="silu")

    def theirs(feats, weight, bias):
        return functional.silu(functional.linear(feats, weight[:, 0], bias))

    with torch.no_grad():
        assert_near(ours(*inputs), theirs(*(x.cpu().double() for x in inputs)))
    if dtype == torch.float64:
        assert_parity(ours, theirs, inputs)


def pooled(feats, neighbors, average):
    exists = (neighbors >= 0)[..., None]
    seen = feats[neighbors.long()]
    if average:
        return (seen * exists).sum(1) / exists.sum(1).clamp_min(1)
    return seen.masked_fill(~exists, -torch.inf).max(1).values


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kind", ["strided", "shared", "own"])
def test_pooling(device, dtype, average, kind):
    neighbors = {
        "strided": lambda: kt.strided_map(voxels(200, device), 2, GRID, 3, 2, 1)[1],
        "shared": lambda: kt.submanifold_map(torch.randint(0, 4, (200, 4), device=device), share_repeats=True),
        "own": lambda: torch.randint(0, 200, (500, 3), device=device),
    }[kind]()
    pool = kt.sparse_avg_pool if average else kt.sparse_max_pool
    assert_parity(
        lambda feats: pool(feats, neighbors),
        lambda feats: pooled(feats, neighbors.cpu(), average),
        [leaf(200, 5, device=device, dtype=dtype)],
    )


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_dense_tensors(device, axes, channels_last):
    grid = GRID[:axes]
    coords = random_cells(9, 2, grid, device)
    assert_parity(
        lambda feats: kt.sparse_to_dense(feats, coords, 2, grid, channels_last=channels_last),
        lambda feats: scatter(feats, coords, 2, grid),
        [leaf(9, 3, device=device)],
    )
    repeated = coords.repeat(3, 1)
    assert_parity(
        lambda dense: kt.dense_to_sparse(dense.movedim(-1, 1) if channels_last else dense, repeated),
        lambda dense: gather(dense.movedim(-1, 1) if channels_last else dense, repeated),
        [leaf(*((2, *grid, 3) if channels_last else (2, 3, *grid)), device=device)],
    )


def test_rows_that_no_cell_shows_get_no_gradient(device):
    coords = torch.tensor([[0, 1], [0, 1], [0, 5], [0, 0]], device=device)
    feats = torch.tensor([[1.0], [2.0], [3.0], [4.0]], device=device, requires_grad=True)
    with pytest.raises(ValueError, match="1 of 4 rows are outside"):
        kt.sparse_to_dense(feats, coords, 1, [3])
    dense = kt.sparse_to_dense(feats, coords, 1, [3], drop_outside=True)
    assert dense.tolist() == [[[4, 1, 0]]]
    coords.zero_()
    dense.square().sum().backward()
    assert feats.grad.flatten().tolist() == [2, 0, 0, 8]


def test_voxelize(device):
    points = (torch.rand(500, 4, device=device) * 5 - 0.5).requires_grad_()
    batches = torch.randint(0, 2, (500,), device=device)
    made = kt.voxelize(points, (0, 0, 0), (1, 2, 1), (4, 2, 4), position=(2, 1, 0), point_batches=batches, batches=2)
    cells = torch.cat([batches[:, None], (points[:, [2, 1, 0]] / points.new_tensor([1, 2, 1])).floor().long()], 1)
    inside = (points[:, :3] >= 0).all(1) & (points[:, :3] < 4).all(1)
    coords, places, counts = cells[inside].unique(dim=0, return_inverse=True, return_counts=True)
    means = points.new_zeros(len(coords), 4).index_add(0, places, points[inside]) / counts[:, None]
    assert made.coords.tolist() == coords.tolist()
    assert made.voxel_points.tolist() == counts.tolist()
    assert made.point_voxels[inside].tolist() == places.tolist()
    assert made.point_voxels[~inside].eq(-1).all()
    torch.testing.assert_close(made.feats, means)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), points) for x in (made.feats, means)))


def test_subdivide(device):
    coords, keep = voxels(50, device), torch.rand(50, 8, device=device) < 0.4
    children, places = kt.subdivide_voxels(coords, keep)
    parent, k = keep.nonzero().unbind(1)
    assert places.tolist() == (8 * parent + k).tolist()
    steps = torch.stack([0 * k, k % 2, k // 2 % 2, k // 4], 1)
    assert children.tolist() == (coords[parent] * coords.new_tensor([1, 2, 2, 2]) + steps).tolist()
    with pytest.raises(ValueError, match="keep must have 8 columns"):
        kt.subdivide_voxels(coords, keep[:, :7])


def test_no_rows(device):
    coords, feats = voxels(0, device), leaf(0, 3, device=device)
    out_coords, neighbors = kt.strided_map(coords, 2, GRID, 3, 2)
    assert (out_coords.shape, neighbors.shape, kt.inverse_map(neighbors, coords).shape) == ((0, 4), (0, 27), (0, 27))
    dense = kt.sparse_to_dense(kt.sparse_max_pool(feats, neighbors), coords, 2, GRID)
    assert torch.equal(dense, dense.new_zeros(2, 3, *GRID))
    assert torch.autograd.grad(dense.sum(), feats)[0].shape == (0, 3)
    assert kt.voxelize(feats, (0, 0, 0), (1, 1, 1), GRID).coords.shape == (0, 4)
    assert kt.subdivide_voxels(coords, coords.new_zeros(0, 8).bool())[0].shape == (0, 4)
    assert kt.lookup_coordinates(coords, voxels(2, device)).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("activation", "slope"),
    [(name, 0.2) for name in ("none", "relu", "leaky_relu", "silu", "gelu")] + [("leaky_relu", -0.5)],
)
@pytest.mark.parametrize("frozen_norm", [False, True])
def test_the_epilogue_stays_fused_in_training(device, activation, slope, frozen_norm):
    neighbors = kt.submanifold_map(voxels(60, device))
    inputs = [leaf(*shape, device=device) for shape in [(60, 3), (5, 27, 3), (5,), (60, 5)]]
    names = ("mean", "variance", "scale", "shift") if frozen_norm else ()
    norm = {name: torch.rand(5, dtype=torch.float64) + 0.5 for name in names}

    def ours(feats, weight, bias, residual):
        options = {name: value.to(device) for name, value in norm.items()} | {"leaky_slope": slope}
        return kt.sparse_conv_fused(feats, weight, bias, neighbors, residual=residual, activation=activation, **options)

    def theirs(feats, weight, bias, residual):
        x = gathered(feats, weight, neighbors.cpu()) + bias
        x = (functional.batch_norm(x, *norm.values()) if frozen_norm else x) + residual
        return (
            functional.leaky_relu(x, slope)
            if activation == "leaky_relu"
            else getattr(functional, activation, torch.clone)(x)
        )

    assert_parity(ours, theirs, inputs)
    assert operators_of(lambda: ours(*inputs)) == {"sparse_conv": 1} | ({"fold_batch_norm": 1} if frozen_norm else {})
