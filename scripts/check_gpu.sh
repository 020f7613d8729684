#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks on a GPU, with the Python that is installed and no network.
# It needs torch, PyG, pytest, pytest-xdist, ninja, matplotlib, tabulate and tqdm.
#
#   scripts/check_gpu.sh [STEP...]     steps: build test sanitize benchmark (all by default)
#   DATA=folder     holds graphs/ and points/; without it, inputs are generated
#   OUT=folder      receives the results (results/)
set -euo pipefail
cd "$(dirname "$0")/.."
OUT=${OUT:-results}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

step_build() {
  TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -u | xargs)} \
    python3 setup.py --quiet build_ext --inplace
  python3 -m frontgi_torch
}

step_test() {
  OMP_NUM_THREADS=2 python3 -m pytest -q --device cuda -n 8
}

step_sanitize() {
  # Without torch's pool, each tensor is an allocation whose ends memcheck knows.
  for tool in memcheck racecheck synccheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=frontgi python3 tests/device_cases.py &
  done
  for _ in 1 2 3; do wait -n; done
}

step_benchmark() {
  run() { python3 -m benchmarks "$1" --device cuda --seconds 0.2 ${DATA:+--data "$DATA/$2"} --out "$OUT/cuda-$1" "${@:3}"; }
  run layers graphs
  run knn points
  run gravnet points
  run clouds points
}

for step in ${@:-build test sanitize benchmark}; do
  SECONDS=0
  "step_$step"
  echo "$step passed in $SECONDS s"
done
