#!/usr/bin/env bash
# Builds a wheel for each PyTorch, installs it in an environment of its own, and runs the package's tests there.
#
#   matrix.sh NVCC_12 NVCC_13 [TORCH_VERSION...]
#
# It needs uv. The environments and the wheels stay in MATRIX_DIR, by default build/pytorch_matrix.
set -euo pipefail
(($# >= 2)) || { echo "usage: $0 NVCC_12 NVCC_13 [TORCH_VERSION...]" >&2; exit 2; }
compilers=(--nvcc "$(realpath -s "$1")" --nvcc "$(realpath -s "$2")")
shift 2
(($#)) || set -- 2.5.1 2.7.1 2.11.0 newest
cd "$(dirname "$0")/../../.."
work=$(realpath -m "${MATRIX_DIR:-build/pytorch_matrix}")

failed=()
for version; do
  export VIRTUAL_ENV=$work/$version
  [[ -d $VIRTUAL_ENV ]] || uv venv --quiet "$VIRTUAL_ENV"
  [[ $version == newest ]] && torch=(--upgrade-package torch torch) || torch=("torch==$version")
  grep -v '^torch' .ci/requirements.txt | uv pip install --quiet --requirement - "${torch[@]}" torchvision pip
  rm -f "$work"/wheels/*.whl
  python3 examples/pytorch/scripts/build_wheels.py "${compilers[@]}" --architectures "${ARCHITECTURES:-90a-real}" \
    --out "$work/wheels" "$VIRTUAL_ENV/bin/python" > "$work/$version.log" 2>&1 &&
    uv pip install --quiet --no-deps --reinstall "$work"/wheels/*.whl &&
    PATH=$VIRTUAL_ENV/bin:$PATH OMP_NUM_THREADS=1 pytest -q examples/pytorch/tests ||
    failed+=("$version")
done
((${#failed[@]} == 0)) || { echo "Failed with PyTorch ${failed[*]}. The builds' logs are in $work"; exit 1; }
echo "Passed with PyTorch $*"
