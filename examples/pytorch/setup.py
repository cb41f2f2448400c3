"""Compiles csrc/ against the installed PyTorch, and links the kernels of kernels::compiled.

Those are compiled here too, from the target's own table, so that CMake is not needed. KERNELS_COMPILED_LIBRARY may
instead name the libkernels_compiled.a of a CMake build of this checkout.
"""

import os
from collections import defaultdict
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def architectures() -> str:
    """This machine's GPUs, or Hopper if it has none. PyTorch's own default leaves out the `a` that wgmma needs."""
    found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())} or {(9, 0)}
    return ";".join("9.0a" if (major, minor) == (9, 0) else f"{major}.{minor}" for major, minor in sorted(found))


def write_kernel_sources() -> list[str]:
    """The sources that compiled_calls.txt lists. One that is up to date is left alone."""
    calls: defaultdict[tuple[str, str], str] = defaultdict(str)
    for line in (ROOT / "cmake/compiled_calls.txt").read_text().splitlines():
        if not line.startswith("#"):
            family, name, types, arguments = line.split(maxsplit=3)
            for element in types.replace("all", "float16,bfloat16,float,double").split(","):
                source = f"build/kernels/{name.replace('T', element)}.cu"
                calls[source, family] += f"KERNELS_COMPILE({arguments.replace('T', element)});\n"
    for (source, family), lines in calls.items():
        text = f"#include <kernels/{family}.cuh>\n#include <kernels/compiled.cuh>\nnamespace kernels {{\n{lines}}}\n"
        path = HERE / source
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    return [source for source, _ in calls]


prebuilt = [library] if (library := os.environ.get("KERNELS_COMPILED_LIBRARY")) else []
os.environ.setdefault("TORCH_CUDA_ARCH_LIST", architectures())
setup(
    ext_modules=[
        CUDAExtension(  # type: ignore[no-untyped-call]
            "kernels_torch._C",
            sources=[f"csrc/{path.name}" for path in HERE.glob("csrc/*.cpp")]
            + ([] if prebuilt else write_kernel_sources()),
            extra_objects=prebuilt,
            depends=[*map(str, (ROOT / "include").rglob("*.*")), *map(str, HERE.glob("csrc/*.hpp")), *prebuilt],
            include_dirs=[str(ROOT / "include")],
            extra_compile_args={"cxx": ["-std=c++20", "-O2", "-g0"], "nvcc": ["-std=c++20", "-O2"]},
            extra_link_args=["-s"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
