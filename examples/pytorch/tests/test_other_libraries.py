"""The conversions of weights that docs/reference/other_libraries.md gives for spconv, against its CPU package."""

import pytest
import torch
from support import GRID, voxels

import kernels_torch as kt

spconv = pytest.importorskip("spconv.pytorch")
pytestmark = pytest.mark.usefixtures("spconv_on_the_cpu")


def through(layer, feats, coords):
    with torch.no_grad():
        return layer(spconv.SparseConvTensor(feats, coords, list(GRID), 2))


@pytest.mark.parametrize("kernel", [(3, 3, 3), (3, 1, 5)])
def test_submanifold_weights_are_taken_as_they_are(kernel):
    feats, coords = torch.randn(200, 4), voxels(200, "cpu")
    layer = spconv.SubMConv3d(4, 6, kernel, bias=False)
    ours, _ = kt.sparse_submanifold_conv3d(feats, coords, GRID, layer.weight)
    torch.testing.assert_close(ours, through(layer, feats, coords).features)


@pytest.mark.parametrize("kind", ["SubMConv3d", "SparseConv3d"])
def test_a_single_tap_at_stride_1_is_stored_inputs_first(kind):
    feats, coords = torch.randn(200, 4), voxels(200, "cpu")
    layer = getattr(spconv, kind)(4, 6, 1, bias=False)
    ours, _ = kt.sparse_submanifold_conv3d(feats, coords, GRID, layer.weight.view(4, 6).T.reshape(6, 1, 1, 1, 4))
    torch.testing.assert_close(ours, through(layer, feats, coords).features)


@pytest.mark.parametrize(("kernel", "padding"), [(1, 0), (2, 0), (3, 1)])
def test_strided_weights_are_taken_as_they_are(kernel, padding):
    feats, coords = torch.randn(200, 4), voxels(200, "cpu")
    layer = spconv.SparseConv3d(4, 6, kernel, stride=2, padding=padding, bias=False)
    theirs = through(layer, feats, coords)
    rows = {tuple(cell): row for row, cell in enumerate(coords.tolist())}
    taps = torch.cartesian_prod(*[torch.arange(kernel)] * 3) - padding
    neighbors = [
        [rows.get((b, *cell), -1) for cell in (taps + 2 * torch.tensor(at)).tolist()]
        for b, *at in theirs.indices.tolist()
    ]
    ours = kt.sparse_conv(feats, layer.weight.flatten(1, 3), None, torch.tensor(neighbors))
    torch.testing.assert_close(ours, theirs.features)
