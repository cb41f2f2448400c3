"""What the package is built for, and what it says where that does not fit."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import since

import kernels_torch as kt

PACKAGE = Path(kt.__file__).parent


@pytest.mark.parametrize(
    ("setting", "built"),
    [
        ("7.5 8.0 8.6 9.0", {"sm_75", "sm_80", "sm_86", "sm_90a"}),
        pytest.param("10.0 12.0+PTX", {"sm_100", "sm_120", "compute_120"}, marks=since(7, "Blackwell")),
        ("8.9;9.0+PTX", {"sm_89", "sm_90a", "compute_90"}),
        ("Hopper", {"sm_90a", "compute_90"}),
        ("9.0a", {"sm_90a"}),
    ],
)
def test_hopper_is_always_built_with_wgmma(monkeypatch, setting, built):
    monkeypatch.delenv("KERNELS_COMPILED_LIBRARY", raising=False)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    assert {flag.rpartition("=")[2] for flag in setup_script()["FLAGS"]} == built


def setup_script():
    return runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))


def nvcc_in(home, version):
    (home / "bin").mkdir(parents=True)
    (home / "bin/nvcc").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.1'\n")
    (home / "bin/nvcc").chmod(0o755)
    return home


@pytest.mark.parametrize(
    ("cuda", "toolkit", "message"),
    [
        ("13.0", None, r"found none\. Run: pip install 'cuda-toolkit\[nvcc,.*==13\.0\.\*'"),
        ("13.2", "12.8", r"The one in .* is 12\.8\. Run: pip install .*==13\.2\.\*"),
        ("12.4", "12.1", r"is 12\.1\. PyPI has none for CUDA 12"),
        ("11.8", "11.8", "for CUDA 12 or later"),
        (None, "13.0", "built with CUDA"),
    ],
)
def test_a_missing_or_mismatched_nvcc_says_what_to_install(monkeypatch, tmp_path, cuda, toolkit, message):
    find = setup_script()["cuda_home"]
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", toolkit and str(nvcc_in(tmp_path, toolkit)))
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(SystemExit, match=message):
        find()


def test_nvidias_packages_stand_in_for_a_toolkit_of_another_version(monkeypatch, tmp_path):
    find = setup_script()["cuda_home"]
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", str(nvcc_in(tmp_path / "toolkit", "12.8")))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    packages = nvcc_in(tmp_path / "nvidia/cu13", "13.0")
    assert find() == packages


def test_a_family_that_is_left_out_must_exist(monkeypatch):
    monkeypatch.delenv("KERNELS_COMPILED_LIBRARY", raising=False)
    monkeypatch.setenv("KERNELS_LEAVE_OUT", "dyt, adam")
    assert setup_script()["LEFT_OUT"] == ["adam", "dyt"]
    monkeypatch.setenv("KERNELS_LEAVE_OUT", "adamw")
    with pytest.raises(SystemExit, match="has adamw, but must list some of: adam, dyt"):
        setup_script()


def test_the_package_checks_its_installation(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("kernels_torch", run_name="__main__")
    report = capsys.readouterr().out
    assert all(text in report for text in (kt.__version__, torch.__version__, *kt.built_architectures(), ": ok, "))


def test_an_older_pytorch_is_named_by_the_calls_that_need_a_newer(monkeypatch):
    monkeypatch.setattr("kernels_torch._versions.TORCH", (2, 5))
    model = torch.nn.Identity()
    for call, arguments in ((kt.compile, ()), (kt.explain, ()), (kt.freeze, [None]), (kt.export_network, [None, ""])):
        with pytest.raises(RuntimeError, match=rf"{call.__name__} needs PyTorch 2\.\d+ or later"):
            call(model, *arguments)


def test_the_binary_has_the_architectures_that_python_names():
    (binary,) = PACKAGE.glob("_C*.so")
    headers = re.findall(rb"\x7fELF.{4}(.).{9}\xbe\x00.{28}(.)(.)", binary.read_bytes(), re.DOTALL)  # of GPU code
    found = {ord(high if abi >= b"\x08" else low) for abi, low, high in headers}
    assert found
    assert found == {int(re.sub(r"\D", "", name)) for name in kt.built_architectures() if name.startswith("sm_")}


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
