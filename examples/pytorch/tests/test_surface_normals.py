"""The training example."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["surface_normals.py", *map(str, arguments)])
    runpy.run_path(Path(__file__).parents[1] / "scripts/surface_normals.py", run_name="__main__")


def test_the_validation_error_falls(monkeypatch, capsys, tmp_path):
    run(monkeypatch, "--steps", 60, "--size", 20, "--batch", 2, "--width", 8, "--out", tmp_path)
    errors = [float(error) for error in re.findall(r"validation error (\S+)", capsys.readouterr().out)]
    assert len(errors) == 6
    assert errors[0] > 80
    assert errors[-1] < 30
    assert imread(tmp_path / "normals.png")[..., :3].std(-1).max() > 0.3, "the picture has no colour"


def test_a_bad_option_is_named(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, "--size", 3)
    assert "--size must be at least 16" in capsys.readouterr().err
