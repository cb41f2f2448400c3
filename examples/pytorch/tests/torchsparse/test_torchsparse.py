"""TorchSparse's layers against dense convolutions, and its point-voxel functions against their definitions."""

from math import prod

import numpy as np
import pytest
import torch
from lattices import TorchSparse, dense_layer, floors, signed_cells
from support import assert_parity, leaf, operators_of
from torch.nn import functional

import kernels_torch as kt
import kernels_torch.torchsparse as ts

F = ts.nn.functional


def ours_first(kernel, sizes):
    if prod(sizes) % 2:
        return kernel.view(*sizes[::-1], *kernel.shape[1:]).permute(4, 2, 1, 0, 3)
    return kernel.view(*sizes, *kernel.shape[1:]).permute(4, 0, 1, 2, 3)


@pytest.mark.parametrize(
    ("sizes", "stride"),
    [
        ((3, 1, 5), (1, 1, 1)),
        ((4, 2, 3), (1, 1, 1)),
        ((2, 2, 2), (2, 2, 2)),
        ((3, 3, 3), (2, 2, 2)),
        ((3, 3, 1), (3, 3, 1)),
    ],
)
def test_a_convolution_and_its_transpose_are_the_dense_ones(device, sizes, stride):
    coords, before = signed_cells(120, 3, device), [(size - 1) // 2 for size in sizes]
    coarse = coords if max(stride) == 1 else floors(coords, stride)
    if (sizes, stride) == ((3, 3, 3), (2, 2, 2)):
        reached = (coords[:, None] + functional.pad(ts.nn.utils.get_kernel_offsets(3, device=device), (1, 0))).flatten(
            0, 1
        )
        coarse = reached[(reached[:, 1:] % 2 == 0).logical_and(reached[:, 1:] >= coords[:, 1:].amin(0)).all(1)].unique(
            dim=0
        )

    def ours(feats, down, up):
        middle = F.conv3d(TorchSparse.tensor(feats, coords), down, sizes, stride=stride)
        out = F.conv3d(middle, up, sizes, stride=stride, transposed=True)
        assert (middle.C.roll(1, 1).tolist(), middle.s) == (coarse.tolist(), stride)
        assert (out.C.roll(1, 1).tolist(), out.s) == (coords.tolist(), (1, 1, 1))
        return middle.F, out.F

    def theirs(feats, down, up):
        middle = dense_layer(feats, coords, ours_first(down, sizes), before, [1] * 3, coarse)
        return middle, dense_layer(middle, coarse, ours_first(up, sizes), before, [1] * 3, coords, True)

    shapes = ((120, 3), (prod(sizes), 3, 4), (prod(sizes), 4, 2))
    assert_parity(ours, theirs, [leaf(*shape, device=device) for shape in shapes])


def test_a_tensor_that_a_model_rebuilds_shares_its_maps(device):
    down, up = (ts.nn.Conv3d(3, 3, 2, 2, transposed=transposed).to(device) for transposed in (False, True))
    x = TorchSparse.tensor(torch.randn(90, 3, device=device), signed_cells(90, 3, device))
    coarse = down(x)
    rebuilt = ts.SparseTensor(coarse.F, coarse.C, coarse.s)
    with pytest.raises(ValueError, match="needs the kmaps"):
        up(rebuilt)
    rebuilt.cmaps, rebuilt.kmaps = coarse.cmaps, coarse.kmaps
    assert operators_of(lambda: up(rebuilt))["map_onto"] == 0
    assert torch.equal(up(rebuilt).F, up(coarse).F)
    assert torch.equal(coarse.cmaps[2, 2, 2], coarse.C)


def test_edited_coordinates_get_new_maps(device):
    coords, ones = torch.tensor([[0, 0, 0, 0], [1, 0, 0, 0]], device=device).int(), torch.ones(27, 1, 1, device=device)
    x = ts.SparseTensor(ones[:2, 0], coords)
    assert F.conv3d(x, ones, 3).F.tolist() == [[2], [2]]
    coords[1, 0] = 5
    assert F.conv3d(x, ones, 3).F.tolist() == [[1], [1]]


def test_the_hashes_are_those_that_projects_sort(device):
    coords = torch.tensor([[1, -2, 3, 0], [2, -2, 3, 0]], device=device).int()
    assert F.sphash(coords).tolist() == [32428702525868054, 132000368283964951]
    beside = F.sphash(coords, torch.tensor([[0, 0, 0], [1, 0, 0]], device=device).int())
    assert F.sphashquery(beside, F.sphash(coords)).tolist() == [[0, 1], [1, -1]]


def test_points_go_to_voxels_and_back(device):
    points = torch.cat([torch.rand(200, 3) * 8 - 4, torch.arange(200)[:, None] % 2], 1).double()
    cells = (points / torch.tensor([2, 2, 2, 1])).floor().int() * torch.tensor([2, 2, 2, 1]).int()
    voxels = cells.unique(dim=0)[::2]
    on_device, known = cells.to(device), F.sphash(voxels.to(device))

    def ours(feats):
        rows = F.sphashquery(F.sphash(on_device), known)
        means = F.spvoxelize(feats, rows, F.spcount(rows.int(), len(voxels)))
        corners = F.sphashquery(F.sphash(on_device, ts.nn.utils.get_kernel_offsets(2, 2, device=device)), known)
        return means, F.spdevoxelize(means, corners.T, F.calc_ti_weights(points.to(device), corners, 2).T)

    def theirs(feats):
        holds = (voxels[:, None] == cells).all(2).double()
        means = holds @ feats / holds.sum(1, keepdim=True)
        weights = functional.relu(1 - (points[:, None] - voxels).abs() / torch.tensor([2, 2, 2, 1])).prod(2)
        return means, weights / (weights.sum(1, keepdim=True) + 1e-8) @ means

    assert_parity(ours, theirs, [leaf(200, 3, device=device)])


def test_group_norm_and_global_pooling_are_by_sample(device):
    coords, norm = signed_cells(100, 3, device), ts.nn.GroupNorm(2, 6).double()
    order = coords[:, 0].argsort(stable=True)
    coords, sizes = coords[order], coords[:, 0].bincount().tolist()

    def ours(feats, weight, bias):
        x = TorchSparse.tensor(feats, coords)
        normalised = torch.func.functional_call(norm, {"weight": weight, "bias": bias}, x)
        return normalised.F, F.global_avg_pool(x), F.global_max_pool(x)

    def theirs(feats, weight, bias):
        samples = feats.split(sizes)
        normalised = torch.cat([functional.group_norm(rows.T[None], 2, weight, bias)[0].T for rows in samples])
        return normalised, *(torch.stack([kind(rows, 0) for rows in samples]) for kind in (torch.mean, torch.amax))

    assert_parity(ours, theirs, [leaf(*shape, device=device) for shape in ((100, 6), (6,), (6,))])


def test_a_converted_batch_norm_still_takes_sparse_tensors(device):
    norm = kt.nn.SyncBatchNorm.convert_sync_batchnorm(ts.nn.BatchNorm(3)).to(device)
    feats = torch.randn(40, 3, device=device)
    expected = functional.batch_norm(feats, None, None, training=True)
    torch.testing.assert_close(norm(TorchSparse.tensor(feats, signed_cells(40, 3, device))).F, expected)


def test_a_data_loaders_functions():
    points = np.array([[1.2, 0, 0], [-0.3, 0.6, 0], [1.4, 0.1, 0]])
    found = ts.utils.quantize.sparse_quantize(points, 0.5, return_index=True, return_inverse=True)
    assert [each.tolist() for each in found] == [[[0, 1, 0], [3, 0, 0]], [1, 0], [1, 0, 1]]
    batch = ts.utils.collate.sparse_collate_fn([{"x": ts.SparseTensor(points[:2], found[0]), "name": "a"}] * 2)
    assert (batch["x"].C[:, 3].tolist(), batch["name"]) == ([0, 0, 1, 1], ["a", "a"])


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match="does not provide ToBEVConvolution"):
        _ = ts.nn.ToBEVConvolution
