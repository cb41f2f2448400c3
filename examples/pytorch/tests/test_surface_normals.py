"""The training example."""

import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from matplotlib.image import imread
from safetensors.torch import load_file

INFER = Path(__file__).parents[3] / "build/test/examples/sparse_infer"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["surface_normals.py", *map(str, arguments)])
    runpy.run_path(str(Path(__file__).parents[1] / "scripts/surface_normals.py"), run_name="__main__")


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """The folder that a short run wrote, and its validation errors."""
    folder = tmp_path_factory.mktemp("normals")
    with pytest.MonkeyPatch.context() as monkeypatch, redirect_stdout(StringIO()) as printed:
        run(monkeypatch, "--steps", 60, "--size", 20, "--batch", 2, "--width", 8, "--out", folder)
    return folder, [float(error) for error in re.findall(r"validation error (\S+)", printed.getvalue())]


def test_the_validation_error_falls(training):
    folder, errors = training
    assert len(errors) == 6
    assert errors[0] > 80
    assert errors[-1] < 30
    assert imread(folder / "normals.png")[..., :3].std(-1).max() > 0.3, "the picture has no colour"


@pytest.mark.skipif(not INFER.exists(), reason="the test preset builds sparse_infer")
def test_sparse_infer_gives_the_same_validation_error(training):
    folder, errors = training
    printed = subprocess.check_output([INFER, "normals.safetensors", "validation.safetensors"], cwd=folder, text=True)
    assert float(re.search(r"mean angle (\S+)", printed)[1]) == pytest.approx(errors[-1], abs=0.011)
    given, written = (load_file(folder / f"validation{ending}.safetensors") for ending in ("", ".out"))
    assert written["output.indices"].equal(given["indices"])
    angles = (
        written["output"].double().mul(given["target"]).sum(1).div(written["output"].norm(dim=1)).clamp(-1, 1).acos()
    )
    assert float(angles.rad2deg().mean()) == pytest.approx(errors[-1], abs=0.011)


def test_a_bad_option_is_named(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, "--size", 3)
    assert "--size must be at least 16" in capsys.readouterr().err
