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


LATTICE_PROJECT = """
import MinkowskiEngine as ME, MinkowskiEngine.MinkowskiOps as ops, MinkowskiEngine.MinkowskiFunctional as MEF
import torchsparse, torchsparse.nn as spnn, torchsparse.nn.functional as F
from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck
from torchsparse.nn.utils import get_kernel_offsets
from torchsparse.tensor import PointTensor
from torchsparse.utils.collate import sparse_collate_fn
from torchsparse.utils.quantize import sparse_quantize

assert (ME.__version__, torchsparse.__version__) == ("0.5.4", "1.4.0")
assert ME.SparseTensor is kernels_torch.minkowski.SparseTensor and spnn is kernels_torch.torchsparse.nn
x = ME.SparseTensor(torch.randn(2, 4), torch.tensor([[0, 0], [0, 1]]))
assert MEF.relu(ops.cat(BasicBlock(4, 4, dimension=1)(x), Bottleneck(4, 1, dimension=1)(x))).shape == (2, 8)
"""


@pytest.mark.parametrize("installed", [False, True])
def test_a_project_runs_without_an_edit(tmp_path, installed):
    folders = [STAND_INS / name for name in ("spconv", "flex_gemm", "minkowski_engine", "torchsparse")]
    if installed:
        sources = [shutil.copytree(folder, tmp_path / folder.name) for folder in folders]
        folders = [tmp_path / "site"]
        options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", *folders]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *sources], check=True)
    path = os.pathsep.join(map(str, [*folders, *sys.path]))
    subprocess.run([sys.executable, "-c", PROJECT + LATTICE_PROJECT], check=True, env=os.environ | {"PYTHONPATH": path})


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


@pytest.fixture
def flex_nn(flex_ops):
    return importlib.import_module("flex_gemm.nn")


def test_flex_gemms_layers_are_the_dense_ones(device, flex_nn):
    coords, shape = voxels(200, device), (2, *GRID, 3)
    layers = [flex_nn.SubmanifoldConv3d(3, 3, 3), flex_nn.SparseConv3d(3, 4, 3, 2, padding=1)]
    same, down, up = (
        layer.to(device, torch.float64) for layer in (*layers, flex_nn.SparseConvTranspose3d(4, 2, 3, 2, padding=1))
    )
    coarse = convolve(scatter(torch.ones(200, 1), coords, 2, GRID), torch.ones(1, 3, 3, 3, 1), 2, 1, 1)[:, 0].nonzero()

    def ours(feats):
        middle, cells, middle_shape, cache = down(same(feats, coords, shape)[0], coords, shape)
        assert (cells.tolist(), middle_shape) == (coarse.tolist(), (2, 3, 4, 4, 4))
        return up(middle, cells, middle_shape, coords, shape, cache.T)[0]

    def theirs(feats):
        def apply(layer, rows, cells, grid, out_cells, *window):
            return (
                gather(convolve(scatter(rows, cells, 2, grid), layer.weight.cpu(), *window), out_cells)
                + layer.bias.cpu()
            )

        middle = apply(down, apply(same, feats, coords, GRID, coords, 1, 1, 1), coords, GRID, coarse, 2, 1, 1)
        return apply(up, middle, coarse, (3, 4, 4), coords, 2, 1, 1, True, 1)

    assert_parity(ours, theirs, [leaf(200, 3, device=device)])


def test_flex_gemms_resampling(device, flex_nn):
    coords = torch.tensor([[0, 3, 0, 1], [0, 0, 0, 0], [0, 2, 0, 0]], device=device).int()
    feats, shape = torch.tensor([[1.0], [2], [5]], device=device), (1, 4, 2, 2, 1)
    for kind, expected in {"sum": 6, "max": 5, "min": 1, "mean": 3}.items():
        pooled, cells, coarse_shape, cache = flex_nn.SparsePool3d(2, reduce=kind)(feats, coords, shape)
        assert (pooled.tolist(), cells.tolist()) == ([[2], [expected]], [[0, 0, 0, 0], [0, 1, 0, 0]])
    for known in (cache.T, None):
        assert flex_nn.SparseUpsample3d(2)(pooled, cells, coarse_shape, coords, shape, known)[0].tolist() == [
            [3],
            [2],
            [3],
        ]
    packed = flex_nn.SparsePixelUnshuffle3d(2)(feats, coords, shape)[0]
    assert packed[1].tolist() == [5, 0, 0, 0, 0, 1, 0, 0]
    assert torch.equal(flex_nn.SparsePixelShuffle3d(2)(packed, cells, coarse_shape, coords, shape)[0], feats)
    with pytest.raises(ValueError, match="another layer"):
        flex_nn.SparseUpsample3d(2)(pooled, cells, coarse_shape, coords, shape, cache)
