"""Builds the kernels once for each major version of CUDA, and then a wheel for each PyTorch."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE.parents[1]
ARCHITECTURES = "75-real;80-real;89-real;90a-real;100-real;120"  # the last with PTX, for later GPUs
USER_OF_KERNELS = """cmake_minimum_required(VERSION 3.25)
project(wheels CXX)
add_subdirectory("${ROOT}" kernels)
add_library(user INTERFACE)
target_link_libraries(user INTERFACE kernels::compiled)
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def tag_of(python: Path) -> str:
    script = "import runpy, sys; print(runpy.run_path(sys.argv[1])['build_tag']())"
    return output_of(python, "-c", script, PACKAGE / "kernels_torch/_versions.py")


def build_kernels(nvcc: Path, architectures: str, folder: Path) -> Path:
    (source := folder / "source").mkdir(parents=True, exist_ok=True)
    (source / "CMakeLists.txt").write_text(USER_OF_KERNELS)
    settings = [f"-DROOT={ROOT}", f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={architectures}"]
    subprocess.run(["cmake", "-S", source, "-B", folder, *settings], check=True)
    jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
    subprocess.run(["cmake", "--build", folder, "--target", "kernels_compiled", "--parallel", jobs], check=True)
    return folder / "libkernels_compiled.a"


def build_wheel(python: Path, tag: str, nvcc: Path, library: Path, out: Path) -> None:
    """In a folder of its own, so that no object of another PyTorch gets in."""
    with TemporaryDirectory() as work:
        config = Path(work, "setup.cfg")
        config.write_text(f"[egg_info]\ntag_build = +{tag}\negg_base = {work}\n[build]\nbuild_base = {work}\n")
        settings = {
            "DIST_EXTRA_CONFIG": str(config),
            "KERNELS_COMPILED_LIBRARY": str(library),
            "CUDA_HOME": str(nvcc.parents[1]),
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        }
        script = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
        subprocess.run([python, "-c", script, out], cwd=PACKAGE, env=os.environ | settings, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", type=Path, help="each with a PyTorch, setuptools and ninja")
    parser.add_argument("--nvcc", action="append", type=Path, required=True, help="one for each major version of CUDA")
    parser.add_argument("--architectures", default=ARCHITECTURES, help="in CMake's notation; by default, %(default)s")
    parser.add_argument("--out", type=Path, default=ROOT / "build/wheels", help="for the wheels and the kernels")
    options = parser.parse_args()
    out = options.out.absolute()
    compilers = {
        re.findall(r"release (\d+)", output_of(path, "--version"))[0]: path.absolute() for path in options.nvcc
    }
    tags = {python.absolute(): tag_of(python) for python in options.pythons}
    majors = {tag: next((major for major in compilers if f"cu{major}" in tag.split(".")), "") for tag in tags.values()}
    if lacking := [tag for tag, major in majors.items() if not major]:
        parser.error(f"no --nvcc is for the CUDA of {', '.join(lacking)}")
    libraries = {
        major: build_kernels(compilers[major], options.architectures, out / f"cu{major}")
        for major in sorted(set(majors.values()))
    }
    for python, tag in tags.items():
        build_wheel(python, tag, compilers[majors[tag]], libraries[majors[tag]], out)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"build_wheels.py: {error}")
