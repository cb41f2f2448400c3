"""Compiles csrc/ against the installed PyTorch, and links the kernels of kernels::compiled.

Those are compiled here too, so that CMake is not needed. KERNELS_COMPILED_LIBRARY may
instead name the libkernels_compiled.a of a CMake build of the same sources.
"""

import json
import os
import re
import shutil
from pathlib import Path

import torch
from setuptools import setup
from setuptools.command.sdist import sdist
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
ROOT = HERE if (HERE / "PKG-INFO").exists() else HERE.parents[1]  # an sdist has its own copy of the library
PREBUILT = [library] if (library := os.environ.get("KERNELS_COMPILED_LIBRARY")) else []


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


def kernel_sources() -> list[str]:
    """One for each element type of each family that has a table of calls."""
    text = "#include <kernels/{}.cuh>\n#include <kernels/compiled.cuh>\nKERNELS_COMPILE_FAMILY({}, {}, {})\n"
    return [
        generated(f"{family}_{kind}.cu", text.format(family, family.upper(), int(kind == "double"), kind))
        for family in sorted(table.parents[1].name for table in ROOT.glob("include/kernels/*/detail/calls.hpp"))
        for kind in ("float16", "bfloat16", "float", "double")
    ]


FLAGS = architecture_flags()


class BuildAndRecord(cpp_extension.BuildExtension):
    def run(self) -> None:
        """Also writes down what the binary was built for, which the package checks before it loads it."""
        self.force = True  # ninja then decides, and unlike setuptools it notices other flags and headers
        super().run()
        record = {"torch": str(torch.__version__), "architectures": [flag.rpartition("=")[2] for flag in FLAGS]}
        Path(self.get_ext_fullpath("kernels_torch._C")).with_name("_build.json").write_text(json.dumps(record))


class SdistWithLibrary(sdist):
    def make_release_tree(self, base_dir: str, files: object) -> None:
        super().make_release_tree(base_dir, files)
        for source in (ROOT / "include", HERE / "csrc"):
            shutil.copytree(source, Path(base_dir, source.name), dirs_exist_ok=True)


if __name__ == "__main__":
    setup(
        ext_modules=[
            cpp_extension.CUDAExtension(  # type: ignore[no-untyped-call]
                "kernels_torch._C",
                sources=[binding_source(), *([] if PREBUILT else kernel_sources())],
                extra_objects=PREBUILT,
                include_dirs=[str(ROOT / "include")],
                extra_compile_args={"cxx": ["-std=c++20", "-O2", "-g0"], "nvcc": ["-std=c++20", "-O2", *FLAGS]},
                extra_link_args=["-s"],
                py_limited_api=True,
            )
        ],
        cmdclass={"build_ext": BuildAndRecord, "sdist": SdistWithLibrary},
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
