"""Compiles csrc/ against the installed PyTorch, and links the kernels of kernels::compiled.

Those are compiled here too, so that CMake is not needed. KERNELS_COMPILED_LIBRARY may
instead name the libkernels_compiled.a of a CMake build of the same sources. docs/guides/installing.md has the rest.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.sdist import sdist
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
ROOT = HERE if (HERE / "PKG-INFO").exists() else HERE.parents[1]  # an sdist has its own copy of the library
PREBUILT = [library] if (library := os.environ.get("KERNELS_COMPILED_LIBRARY")) else []
VERSIONS = runpy.run_path(str(HERE / "kernels_torch/_versions.py"))
FAMILIES = sorted(table.parents[1].name for table in ROOT.glob("include/kernels/*/detail/calls.hpp"))
TYPES = ("float16", "bfloat16", "float", "double")
OLDEST_NVCC = (12, 4)


def nvcc_version(home: Path) -> tuple[int, ...]:
    report = subprocess.run([home / "bin/nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.findall(r"release (\d+)\.(\d+)", report)[0]))


def cuda_home() -> Path:
    """The Toolkit that PyTorch finds, or else NVIDIA's packages from PyPI. Its major version must be PyTorch's."""
    if sys.platform != "linux":
        sys.exit("kernels_torch builds only on Linux. Windows does not build yet")
    if VERSIONS["TORCH"] < VERSIONS["OLDEST"] or torch.version.cuda is None:
        sys.exit(f"kernels_torch needs PyTorch 2.5 or later, built with CUDA, but this is {torch.__version__}")
    major = int(torch.version.cuda.partition(".")[0])
    if major < OLDEST_NVCC[0]:
        sys.exit(f"kernels_torch needs a PyTorch for CUDA 12 or later, but this is {torch.__version__}")
    homes = [*filter(None, [cpp_extension.CUDA_HOME]), *(f"{folder}/nvidia/cu{major}" for folder in sys.path)]
    found = {home: nvcc_version(home) for home in map(Path, homes) if (home / "bin/nvcc").exists()}
    for home, version in found.items():
        if version[0] == major and version >= OLDEST_NVCC:
            return home
    others = "".join(f" The one in {home} is {version[0]}.{version[1]}." for home, version in found.items())
    remedy = (
        f"Run: pip install 'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]=={torch.version.cuda}.*'"
        if major >= 13
        else "PyPI has none for CUDA 12: install a CUDA Toolkit from 12.4 to 12.9, and set CUDA_HOME to it"
    )
    sys.exit(f"kernels_torch needs nvcc {major} for PyTorch {torch.__version__}, but found none.{others} {remedy}")


def left_out_families() -> list[str]:
    names = sorted(set(re.findall(r"[^\s,;]+", os.environ.get("KERNELS_LEAVE_OUT", ""))))
    if unknown := set(names) - set(FAMILIES):
        sys.exit(f"KERNELS_LEAVE_OUT has {', '.join(unknown)}, but must list some of: {', '.join(FAMILIES)}")
    if names and PREBUILT:
        sys.exit("KERNELS_LEAVE_OUT excludes KERNELS_COMPILED_LIBRARY")
    return names


def architecture_flags() -> list[str]:
    """For TORCH_CUDA_ARCH_LIST, or this machine's GPUs, or Hopper. sm_90 becomes sm_90a, which adds wgmma."""
    if PREBUILT:
        command = Path(PREBUILT[0]).parent / "kernels_compiled_objects/command.txt"
        return [word for word in command.read_text().split() if word.startswith("-gencode")]
    if not os.environ.get("TORCH_CUDA_ARCH_LIST"):
        found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())} or {(9, 0)}
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{major}.{minor}" for major, minor in found)
    flags = cpp_extension._get_cuda_arch_flags()
    return sorted({re.sub("compute_90,code=sm_90$", "compute_90a,code=sm_90a", flag) for flag in flags})


def generated(name: str, text: str) -> str:
    """Writes a source, unless it is up to date."""
    source = f"build/generated/{name}"
    path = HERE / source
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return source


def binding_source() -> str:
    """All the bindings as one, since PyTorch's headers take longer than they do. Another PyTorch makes it another."""
    paths = sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("csrc/*/*.cpp"))
    includes = "".join(f'#include "../../{path}"\n' for path in paths)
    return generated("bindings.cpp", f"// For PyTorch {torch.__version__}\n{includes}")


def kernel_sources(family: str) -> list[str]:
    """One for each element type. The calls of a family that is left out fail with a message."""
    calls = "#include <kernels/compiled.cuh>\nKERNELS_COMPILE_FAMILY(" + family.upper() + ", {}, {})\n"
    if family in LEFT_OUT:
        message = f"kernels_torch was built without {family}: install it again, without that in KERNELS_LEAVE_OUT"
        start = f'#define KERNELS_LEFT_OUT "{message}"\n#include <kernels/compiled.hpp>\n'
        return [generated(f"without_{family}.cpp", start + calls.format(1, ", ".join(TYPES)))]
    start = f"#include <kernels/{family}.cuh>\n"
    return [generated(f"{family}_{kind}.cu", start + calls.format(int(kind == "double"), kind)) for kind in TYPES]


def extension() -> Extension:
    """It links its own CUDA runtime, since PyTorch's may be older than nvcc."""
    cpp_extension.CUDA_HOME = str(cuda_home())
    kernels = [] if PREBUILT else [source for family in FAMILIES for source in kernel_sources(family)]
    made: Extension = cpp_extension.CUDAExtension(  # type: ignore[no-untyped-call]
        "kernels_torch._C",
        sources=[binding_source(), *kernels],
        extra_objects=PREBUILT,
        include_dirs=[str(ROOT / "include")],
        extra_compile_args={"cxx": ["-std=c++20", "-O2", "-g0"], "nvcc": ["-std=c++20", "-O2", *FLAGS]},
        extra_link_args=["-s", "-Wl,--exclude-libs,ALL"],
        py_limited_api=True,
    )
    made.libraries = [*(name for name in made.libraries if name != "cudart"), "cudart_static", "dl", "rt"]
    return made


FLAGS, LEFT_OUT = architecture_flags(), left_out_families()


class BuildAndRecord(cpp_extension.BuildExtension):
    def run(self) -> None:
        """Also writes down what the binary was built for, which the package checks before it loads it."""
        self.force = True  # ninja then decides, and unlike setuptools it notices other flags and headers
        super().run()
        record = {
            "version": self.distribution.get_version().partition("+")[0],
            "tag": VERSIONS["build_tag"](),
            "architectures": [flag.rpartition("=")[2] for flag in FLAGS],
            "left_out": LEFT_OUT,
        }
        Path(self.get_ext_fullpath("kernels_torch._C")).with_name("_build.json").write_text(json.dumps(record))


class SdistWithLibrary(sdist):
    def make_release_tree(self, base_dir: str, files: object) -> None:
        super().make_release_tree(base_dir, files)
        for source in (ROOT / "include", HERE / "csrc"):
            shutil.copytree(source, Path(base_dir, source.name), dirs_exist_ok=True)


if __name__ == "__main__":
    setup(
        ext_modules=[extension()],
        cmdclass={"build_ext": BuildAndRecord, "sdist": SdistWithLibrary},
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
