"""MinkowskiEngine's tensors, fields, managers and utilities. The expected values are those of its CPU build."""

import copy

import numpy as np
import pytest
import torch
from lattices import by_coordinates

import kernels_torch.minkowski as me

Mode = me.SparseTensorQuantizationMode


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def cells(*values):
    return torch.tensor([[0, value] for value in values])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(Mode.RANDOM_SUBSAMPLE, [1, 2]), (Mode.UNWEIGHTED_AVERAGE, [3, 2]), (Mode.UNWEIGHTED_SUM, [6, 2])],
)
def test_repeats_are_merged_in_the_order_of_first_appearance(device, mode, expected):
    x = me.SparseTensor(column(1, 2, 5), cells(3.5, -0.5, 3), quantization_mode=mode, device=device)
    assert (x.C.tolist(), x.C.dtype, x.F[:, 0].tolist()) == ([[0, 3], [0, -1]], torch.int32, expected)
    assert (x.unique_index.tolist(), x.inverse_mapping.tolist()) == ([0, 1], [0, 1, 0])


def test_repeats_are_refused_where_nothing_would_merge_them():
    with pytest.raises(ValueError, match="share a coordinate"):
        me.SparseTensor(column(1, 2), cells(3, 3), quantization_mode=Mode.NO_QUANTIZATION)


def test_arithmetic_on_different_voxels_is_over_their_union(device):
    x = me.SparseTensor(column(2, 3), cells(0, 1), device=device)
    y = me.SparseTensor(column(10, 20), cells(1, 2), coordinate_manager=x.coordinate_manager, device=device)
    for found, expected in ((x + y, (2, 13, 20)), (x - y, (2, -7, -20)), (x * y, (2, 30, 0))):
        assert by_coordinates(found) == {(0, cell): [value] for cell, value in enumerate(expected)}
    assert by_coordinates(me.MinkowskiUnion()(y, x, y)) == {(0, 0): [2], (0, 1): [23], (0, 2): [40]}
    with pytest.raises(ValueError, match="one key"):
        me.cat(x, y)


def test_a_field_goes_to_voxels_and_back_from_any_level(device):
    feats = column(1, 3, 8, 6).requires_grad_()
    field = me.TensorField(feats, cells(0.25, 0.75, -0.5, 1.5), device=device)
    x = field.sparse()
    assert by_coordinates(x) == {(0, 0): [2], (0, -1): [8], (0, 1): [6]}
    assert x.cat_slice(field).F.tolist() == [[2, 1], [2, 3], [8, 8], [6, 6]]
    back = me.MinkowskiSumPooling(2, 2, dimension=1)(x).slice(field).F
    back.sum().backward()
    assert (back[:, 0].tolist(), feats.grad[:, 0].tolist()) == ([8, 8, 8, 8], [1.5, 1.5, 1, 3])
    assert by_coordinates(field.splat()) == {(0, -1): [4], (0, 0): [5.5], (0, 1): [5.5], (0, 2): [3]}


def test_rows_by_batch(device):
    x = me.SparseTensor(column(1, 2, 3), torch.tensor([[2, 5], [0, 6], [2, 7]]), device=device)
    assert [each.tolist() for each in x.decomposed_coordinates] == [[[6]], [], [[5], [7]]]
    assert [each.tolist() for each in x.decomposed_features] == [[[2]], [], [[1], [3]]]


def test_dense_divides_by_the_stride_and_needs_a_corner_below_zero(device):
    x = me.SparseTensor(column(1, 2), cells(-2, 2), 2, device=device)
    dense, lowest, stride = x.dense(min_coordinate=torch.IntTensor([-2]))
    assert (dense.tolist(), lowest.tolist(), stride.tolist()) == ([[[1, 0, 2]]], [[-2]], [2])
    assert by_coordinates(me.to_sparse(dense)) == {(0, 0): [1], (0, 2): [2]}
    with pytest.raises(ValueError, match="min_coordinate"):
        x.dense()


def test_a_manager_gives_pairs_by_tap(device):
    manager = me.CoordinateManager(1)
    key, _ = manager.insert_and_map(cells(0, 1, 3).int().to(device))
    pairs = manager.kernel_map(key, manager.stride(key, 2), stride=2, kernel_size=3)
    assert {tap: both.tolist() for tap, both in pairs.items()} == {0: [[1], [1]], 1: [[0], [0]], 2: [[1, 2], [0, 1]]}


def test_edits_of_coordinates_do_not_reach_the_manager(device):
    coords, pool = cells(0, 1).int().to(device), me.MinkowskiSumPooling(3, dimension=1)
    x = me.SparseTensor(column(1, 2).to(device), coords)
    coords[1, 1], x.C[0, 1] = 9, -9
    assert by_coordinates(pool(x)) == by_coordinates(pool(copy.deepcopy(x))) == {(0, 0): [3], (0, 1): [3]}


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_sparse_quantize(kind):
    points, feats = kind([[0.9, 0.1], [-0.1, 0.2], [0.6, 0.4]]), kind([[1], [2], [3]])
    found = me.utils.sparse_quantize(points, feats, kind([7, 8, 9]), -100, True, True, quantization_size=0.5)
    assert [each.tolist() for each in found] == [[[1, 0], [-1, 0]], [[1], [2]], [-100, 8], [0, 1], [0, 1, 0]]
    assert me.utils.sparse_quantize(points, return_maps_only=True).tolist() == [0, 1]
    with pytest.raises(ValueError, match="int32"):
        me.utils.sparse_quantize(points, quantization_size=1e-12)


def test_collation_rounds_down_and_puts_the_batch_first():
    samples = [
        (np.array([[-0.5, 1.5]]), np.ones((1, 1)), np.array([4])),
        (torch.ones(1, 2), torch.zeros(1, 1), torch.ones(1)),
    ]
    joined = me.utils.batch_sparse_collate(samples)
    assert [each.tolist() for each in joined] == [[[0, -1, 1], [1, 1, 1]], [[1], [0]], [4, 1]]


def test_fnv_hash_vec():
    assert me.utils.fnv_hash_vec(np.array([[1, 2, 3]])).tolist() == [15657232601398921515]
