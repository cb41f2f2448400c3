"""The stand-ins. That of spconv runs in a process of its own, since the other tests import the real one."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from dense_layers import convolve, gather, random_cells, scatter
from support import GRID, assert_parity, leaf, voxels
from torch.nn import functional

STAND_INS = Path(__file__).parents[1] / "stand_ins"

PROJECT = """
import numpy, pytest, torch, cumm.tensorview, spconv, flex_gemm, kernels_torch.spconv
assert float(spconv.__version__[2:]) == 3.8
spconv.constants.SPCONV_ALLOW_TF32 = True
assert kernels_torch.spconv.constants.SPCONV_ALLOW_TF32

import spconv.pytorch as sp
from spconv.pytorch import SparseConv4d, SparseConvTranspose2d
from spconv.pytorch.conv import SparseConvolution
from spconv.pytorch.utils import PointToVoxel
from spconv.utils import Point2VoxelCPU3d
from spconv.pytorch import ops
from spconv.pytorch.hash import HashTable
from spconv.pytorch.ops import get_indice_pairs
assert ops.get_conv_output_size([41, 9], [3, -1], [2, 1], [1, 0], [1, 1]) == [21, 1]
for missing, replacement in ((get_indice_pairs, "strided_map"), (HashTable, "lookup_coordinates")):
    with pytest.raises(NotImplementedError, match=replacement):
        missing()
assert sp is kernels_torch.spconv and not hasattr(spconv.utils, "VoxelGenerator")

points = numpy.array([[2.5, 0.5, 1.5, 7], [0.5, 0.5, 0.5, 8], [9, 0, 0, 0], [2.25, 0.5, 1.5, 9]], "float32")
generator = Point2VoxelCPU3d(
    vsize_xyz=[1, 1, 1], coors_range_xyz=numpy.array([0, 0, 0, 4, 4, 4], "float32"), num_point_features=4,
    max_num_points_per_voxel=3, max_num_voxels=9,
)
voxels, cells, counts = (part.numpy() for part in generator.point_to_voxel(cumm.tensorview.from_numpy(points)))
assert (voxels[..., 3].tolist(), counts.tolist()) == ([[7, 9, 0], [8, 0, 0]], [2, 1])
assert cells.tolist() == [[1, 0, 2], [0, 0, 0]]

loaded = []
sp.SparseModule._version = 2
sp.SparseModule._load_from_state_dict = lambda self, state, prefix, metadata, *rest: loaded.append(metadata)
layer = sp.SubMConv3d(4, 4, 3, act_type=cumm.tensorview.gemm.Activation.ReLU)
layer.load_state_dict(layer.state_dict())
assert isinstance(layer, SparseConvolution) and loaded == [{"version": 2}]
"""


@pytest.mark.parametrize("installed", [False, True])
def test_a_project_runs_without_an_edit(tmp_path, installed):
    folders = [STAND_INS / "spconv", STAND_INS / "flex_gemm"]
    if installed:
        sources = [shutil.copytree(folder, tmp_path / folder.name) for folder in folders]
        folders = [tmp_path / "site"]
        options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", *folders]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *sources], check=True)
    path = os.pathsep.join(map(str, [*folders, *sys.path]))
    subprocess.run([sys.executable, "-c", PROJECT], check=True, env=os.environ | {"PYTHONPATH": path})


@pytest.fixture
def flex_ops(monkeypatch):
    monkeypatch.syspath_prepend(STAND_INS / "flex_gemm")
    return importlib.import_module("flex_gemm").ops


@pytest.mark.parametrize("mode", ["nearest", "trilinear"])
def test_grid_sample_weighs_the_voxels_that_exist(device, flex_ops, mode):
    coords, sizes = voxels(200, device), torch.tensor(GRID)
    points = torch.rand(2, 500, 3, dtype=torch.float64) * (sizes + 0.9)

    def theirs(feats):
        dense = scatter(functional.pad(feats, (0, 1), value=1), coords, 2, GRID)
        places = (2 * points / sizes - 1).flip(2)[:, None, None]
        samples = functional.grid_sample(dense, places, mode.replace("tri", "bi"), align_corners=False)[:, :, 0, 0].mT
        return samples[..., :-1] / samples[..., -1:].detach().clamp_min(1e-12)

    assert_parity(
        lambda feats: flex_ops.grid_sample.grid_sample_3d(feats, coords, (2, 3, *GRID), points.to(device), mode),
        theirs,
        [leaf(200, 3, device=device)],
    )


@pytest.mark.parametrize("given", [False, True])
def test_flex_gemms_strided_convolution(device, flex_ops, given):
    coords, window = voxels(200, device), ((2, 2, 2), (1, 1, 1), (1, 1, 1))
    feats, weight = leaf(200, 3, device=device), leaf(4, 3, 3, 3, 3, device=device)
    wanted = random_cells(30, 2, (3, 4, 4), device) if given else None
    out, out_coords, cache = flex_ops.spconv.sparse_conv3d(
        feats, coords, (2, 3, *GRID), weight, None, None, wanted, *window
    )
    dense = convolve(scatter(feats.cpu(), coords, 2, GRID), weight.cpu(), *window)
    assert out_coords.tolist() == (wanted if given else dense.any(1).nonzero()).tolist()
    torch.testing.assert_close(out.cpu(), gather(dense, out_coords))
    with pytest.raises(ValueError, match="another window"):
        flex_ops.spconv.sparse_conv3d(feats, coords, (2, 3, *GRID), weight, None, cache)
