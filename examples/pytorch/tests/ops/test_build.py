"""What the package is built for, and what it says where that does not fit."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kernels_torch as kt

PACKAGE = Path(kt.__file__).parent


@pytest.mark.parametrize(
    ("setting", "built"),
    [
        ("7.5 8.0 8.6 9.0 10.0 12.0+PTX", {"sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"}),
        ("8.9;9.0+PTX", {"sm_89", "sm_90a", "compute_90"}),
        ("Hopper", {"sm_90a", "compute_90"}),
        ("9.0a", {"sm_90a"}),
    ],
)
def test_hopper_is_always_built_with_wgmma(monkeypatch, setting, built):
    monkeypatch.delenv("KERNELS_COMPILED_LIBRARY", raising=False)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    flags = runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))["FLAGS"]
    assert {flag.rpartition("=")[2] for flag in flags} == built


def test_the_binary_has_the_architectures_that_python_names():
    (binary,) = PACKAGE.glob("_C*.so")
    machine_code = [name for name in kt.built_architectures() if name.startswith("sm_")]
    assert machine_code
    assert all(f"-arch {name} ".encode() in binary.read_bytes() for name in machine_code)


def test_another_pytorch_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "9.9.9")
    with pytest.raises(
        ImportError, match=r"was built for torch2\..* Install the wheel kernels_torch-[\d.]+\+torch9\.9\.cu1"
    ):
        runpy.run_path(str(PACKAGE / "_ops/library.py"), run_name="kernels_torch._ops.library")


def test_a_gpu_that_it_was_not_built_for_names_the_setting(cuda):
    """The driver is told to ignore machine code, which leaves a build without PTX nothing to run."""
    if any(name.startswith("compute_") for name in kt.built_architectures()):
        pytest.skip("this build has PTX")
    call = "import torch, kernels_torch; x = torch.empty(1, device='cuda'); kernels_torch.dyt(x, x)"
    env = os.environ | {"CUDA_FORCE_PTX_JIT": "1"}
    assert (
        "TORCH_CUDA_ARCH_LIST"
        in subprocess.run([sys.executable, "-c", call], env=env, capture_output=True, text=True).stderr
    )


def test_the_package_has_the_version_of_the_headers():
    header = (Path(__file__).parents[4] / "include/kernels/version.hpp").read_text()
    assert kt.__version__ == ".".join(re.findall(r"^#define KERNELS_VERSION_\w+ (\d+)", header, re.MULTILINE))
