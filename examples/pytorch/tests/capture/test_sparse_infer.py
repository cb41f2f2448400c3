"""The program sparse_infer, on sweeps for an exported model of five channels."""

import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import kernels_torch as kt
import kernels_torch.spconv as sp

INFER = Path(__file__).parents[4] / "build/test/examples/sparse_infer"

pytestmark = pytest.mark.skipif(not INFER.exists(), reason="the test preset builds sparse_infer")

# One point in each cell along x, with an intensity and a ring number.
SWEEP = torch.stack([torch.arange(50) + 0.5, *torch.full((2, 50), 0.5), torch.full((50,), 9), torch.arange(50) % 32], 1)


@pytest.fixture
def infer(tmp_path):
    """Runs a model that gives each voxel's features back."""
    layer = sp.SubMConv3d(5, 5, 1, bias=False).eval().requires_grad_(False)
    layer.weight.view(5, 5).copy_(torch.eye(5))
    example = sp.SparseConvTensor(SWEEP[:1], torch.zeros(1, 4, dtype=torch.int32), [50, 1, 1], 1)
    kt.export_network(layer, example, tmp_path / "model.safetensors", points=kt.PointGrid((0, 0, 0), (1, 1, 1)))

    def run(name, points, *options):
        points.contiguous().numpy().tofile(tmp_path / name)
        command = [INFER, "model.safetensors", name, *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        written = list(tmp_path.glob("*.out.safetensors"))
        assert len(written) == (done.returncode == 0)
        return load_file(written[0])["output"] if written else done.stderr

    return run


def test_ring_numbers_are_not_taken_for_a_time_lag(infer):
    assert "--ring" in infer("a.pcd.bin", SWEEP)
    torch.testing.assert_close(infer("a.pcd.bin", SWEEP, "--ring", "keep"), SWEEP)
    torch.testing.assert_close(infer("a.pcd.bin", SWEEP, "--ring", "zero"), SWEEP * torch.tensor([1, 1, 1, 1, 0]))


def test_fifty_points_of_four_values_are_not_taken_for_forty_of_five(infer):
    assert "--columns" in infer("000001.bin", SWEEP[:, :4])
