"""Compiles csrc/ against the headers of this checkout and the installed PyTorch."""

import os
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"


def architectures() -> str:
    """This machine's GPUs, or Hopper if it has none. PyTorch's own default leaves out the `a` that wgmma needs."""
    found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())} or {(9, 0)}
    return ";".join("9.0a" if (major, minor) == (9, 0) else f"{major}.{minor}" for major, minor in sorted(found))


os.environ.setdefault("TORCH_CUDA_ARCH_LIST", architectures())
setup(
    ext_modules=[
        CUDAExtension(  # type: ignore[no-untyped-call]
            "kernels_torch._C",
            # The slowest file, sparse_conv.cu, starts first.
            sources=sorted((f"csrc/{path.name}" for path in HERE.glob("csrc/*.cu")), reverse=True),
            depends=[str(path) for path in (*INCLUDE.rglob("*.*"), *HERE.glob("csrc/*.cuh"))],
            include_dirs=[str(INCLUDE)],
            extra_compile_args={"cxx": [], "nvcc": ["-std=c++20", "-O2"]},
            extra_link_args=["-s"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
