"""freeze and export_network with a precision."""

import copy
import pickle
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from frozen_networks import scene, trained
from lattices import Minkowski, signed_cells
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

import kernels_torch as kt
import kernels_torch.minkowski as me
import kernels_torch.spconv as sp

STORED = Path(__file__).parents[4] / "tests/sparse_network"
PRECISIONS = pytest.mark.parametrize("precision", ["int8", "fp8"])


class Block(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.stem = sp.SparseSequential(sp.SubMConv3d(4, width, 3), nn.BatchNorm1d(width), nn.ReLU())
        self.first = sp.SparseSequential(sp.SubMConv3d(width, width, (3, 3, 1)), nn.BatchNorm1d(width), nn.ReLU())
        self.second = sp.SubMConv3d(width, width, (1, 3, 3))
        self.head = sp.SubMConv3d(2 * width, 6, (3, 1, 1))

    def forward(self, x):
        x = self.stem(x)
        y = (self.second(self.first(x)).features + x.features).relu()
        return self.head(x.replace_feature(torch.cat([y, x.features], 1))).features


def scenes(count, device, dtype=torch.float32):
    return [scene(150 + 20 * i, (6, 6, 6 + i), 1 + i % 2, 4, device, dtype) for i in range(count)]


@torch.no_grad()
def error_of(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())


@PRECISIONS
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_wide_layers_get_8_bits_within_the_budget(device, precision, dtype, capsys):
    model = trained(Block()).to(device, dtype)
    *usual, unseen = scenes(4, device, dtype)
    frozen = kt.freeze(model, usual[0], precision=precision, calibration=iter(usual))
    report = frozen.calibration
    assert [layer.name for layer in report.layers] == ["stem.0", "first.0", "second", "head"]
    assert [layer.precision for layer in report.layers[:3]] == ["full", precision, precision]
    expected, found = (torch.cat([call(x) for x in usual]) for call in (model, frozen))
    assert found.dtype == dtype
    assert error_of(found, expected) == pytest.approx(report.error, abs=5e-4)
    assert 1e-3 < error_of(frozen(unseen), model(unseen)) < 0.05
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert str(report) in printed.out
    assert "would not be faster" in printed.out


def test_a_smaller_budget_keeps_more_layers():
    model, usual = trained(Block()), scenes(1, "cpu")
    usual_report = kt.freeze(model, usual[0], precision="fp8", calibration=usual).calibration
    budget = usual_report.error * 0.8
    report = kt.freeze(model, usual[0], precision="fp8", calibration=usual, max_error=budget).calibration
    assert 0 < report.error <= budget
    assert any("accuracy" in layer.reason for layer in report.layers)
    with pytest.warns(UserWarning, match="no layer has 8 bits"):
        frozen = kt.freeze(model, usual[0], precision="fp8", calibration=usual, max_error=0)
    assert error_of(frozen(usual[0]), model(usual[0])) < 1e-5


@PRECISIONS
def test_the_file_holds_codes_and_scales(device, precision, tmp_path):
    model, usual, path = trained(Block()).to(device), scenes(2, device), tmp_path / "model.safetensors"
    report = kt.export_network(model, usual[0], path, precision=precision, calibration=usual)
    with safe_open(path, "pt") as file:
        assert file.metadata()["version"] == "2"
        assert file.get_slice("second.weight").get_dtype() == {"int8": "I8", "fp8": "F8_E4M3"}[precision]
    loaded = kt.load_network(path, device)
    found = torch.cat([loaded(x) for x in usual])
    assert error_of(found, torch.cat([model(x) for x in usual])) == pytest.approx(report.error, abs=1e-4)
    for other in (copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        other.load_state_dict(loaded.state_dict())
        assert torch.equal(other(usual[0]), loaded(usual[0]))
    with pytest.raises(RuntimeError, match=r"second\.weight must be torch\.(int8|float8)"):
        loaded.load_state_dict(model.state_dict(), strict=False)
    with pytest.raises(ValueError, match="8 bits need a network of float16, bfloat16 or float"):
        loaded.double()

    usual[0].features[3, 1] = torch.nan
    assert loaded(usual[0]).isnan().all()


@PRECISIONS
def test_the_stored_files_of_version_2_give_their_results(device, precision):
    path = STORED / f"version_2_{precision}.safetensors"
    stored = load_file(path, str(device))
    found = kt.load_network(path, device)(sp.SparseConvTensor(stored["features"], stored["indices"], (6, 6, 6), 1))
    assert error_of(found, stored["target"]) < (1e-5 if precision == "int8" else 5e-3)


def test_voxels_without_a_grid_are_calibrated(device):
    layers = [me.MinkowskiConvolution(3, 64, 2, 2, dimension=3), me.MinkowskiConvolution(64, 64, 3, dimension=3)]
    model = nn.Sequential(*layers).to(device).eval()
    usual = [Minkowski.tensor(torch.randn(rows, 3, device=device), signed_cells(rows, 3, device)) for rows in (200, 90)]
    frozen = kt.freeze(model, usual[0], precision="int8", calibration=usual)
    assert frozen.calibration.layers[1].precision == "int8"
    assert 1e-3 < error_of(frozen(usual[1]).F, model(usual[1]).F) < 0.02


def test_a_grid_that_is_read_may_grow_during_calibration():
    class Reading(Block):
        def forward(self, x):
            grid = (x.indices[:, 1:].amax(0) + 8).tolist()
            return super().forward(sp.SparseConvTensor(x.features, x.indices, grid, x.batch_size))

    model, usual = trained(Reading()), scenes(3, "cpu")
    frozen = kt.freeze(model, usual[0], precision="int8", calibration=usual)
    assert 1e-3 < error_of(frozen(usual[2]), model(usual[2])) < 0.02


def test_bad_requests_are_named_and_write_no_file(tmp_path):
    model, (x, bad) = trained(Block(40)), scenes(2, "cpu")
    bad.features[0, 0] = torch.inf
    narrow = x.replace_feature(x.features[:, :3])
    for error, message, options in (
        (ValueError, "needs calibration", {"precision": "int8"}),
        (ValueError, "needs calibration", {"precision": "fp8", "calibration": iter(())}),
        (ValueError, "need precision", {"calibration": [x]}),
        (ValueError, "but is 'int4'", {"precision": "int4", "calibration": [x]}),
        (TypeError, "an iterable of inputs", {"precision": "int8", "calibration": x}),
        (TypeError, r"calibration\[1\] must be a", {"precision": "int8", "calibration": [x, x.features]}),
        (ValueError, r"input\[0\] must have shape", {"precision": "int8", "calibration": [narrow]}),
        (ValueError, r"inputs\[1\]: a value is not finite", {"precision": "int8", "calibration": [x, bad]}),
        (ValueError, "max_error must not be negative", {"precision": "int8", "calibration": [x], "max_error": -1}),
    ):
        with pytest.raises(error, match=message):
            kt.export_network(model, x, tmp_path / "model.safetensors", **options)
    with patch("tqdm.tqdm.update", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        kt.export_network(model, x, tmp_path / "model.safetensors", precision="int8", calibration=[x])
    assert not list(tmp_path.iterdir())
