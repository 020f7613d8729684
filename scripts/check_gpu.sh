#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks on a GPU, with the Python that is installed and no network.
# It needs torch, PyG, pytest, pytest-xdist, ninja, matplotlib, tabulate and tqdm.
#
#   scripts/check_gpu.sh [--quick] [STEP...]
#
#   --quick       a share of each step, without the sanitizers, in eight minutes at most
#   STEP          any of STEPS below, or all of them
#   DATA=folder   holds graphs/ and points/; without it, inputs are generated
#   OUT=folder    receives gpu-check.tar.gz, and the summary.txt that it holds (results/)
#
# Each step has a time limit, and runs whatever became of the others.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 TQDM_DISABLE=1

# A step, and its seconds in a full run and in a quick one.
STEPS="
build      540 150
check      120  30
cases      300  40
test       580  70
memcheck   580   0
racecheck  580   0
synccheck  580   0
layers     580  45
models     580  60
attention  580  25
knn        580  35
gravnet    300   0
clouds     300   0
threads    300  15
"
UNSUPPORTED=77

step_build() {
  FRONTGI_CUDA=1 python3 setup.py --quiet build_ext --inplace
}

step_check() {
  nvidia-smi
  python3 -m frontgi_torch --check
}

step_cases() {
  python3 tests/device_cases.py
}

step_test() {
  OMP_NUM_THREADS=2 python3 -m pytest -q --device cuda -n 8 --tb=short ${QUICK:+--share 25}
}

sanitize() {
  # Some containers hide the GPU's debugger, and then even a program without our kernels fails.
  compute-sanitizer --tool "$1" --error-exitcode 1 \
    python3 -c "import torch; torch.ones(1, device='cuda').item()" || return $UNSUPPORTED
  # Without torch's pool, each tensor is an allocation whose ends memcheck knows.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=frontgi python3 tests/device_cases.py
}
step_memcheck() { sanitize memcheck; }
step_racecheck() { sanitize racecheck; }
step_synccheck() { sanitize synccheck; }

# The suite, its kind of data, and more options.
measure() {
  python3 -m benchmarks "$1" --device cuda --seconds 0.2 ${DATA:+--data "$DATA/$2"} \
    --out "$WORK/$1" "${@:3}"
}
step_layers() { measure layers graphs --inputs prepared ${QUICK:+--widths 64 256 --models GCN SAGE --scale 0.3}; }
step_models() { measure models graphs --modes training --no-compile ${QUICK:+--only github-gcn dblp-sage hiv32-gin hiv256-gin}; }
step_attention() { measure attention graphs ${QUICK:+--layers GATv2 --modes model --shapes 8x8 4x32}; }
step_knn() { measure knn points ${QUICK:+--only low-rank-5M uniform-3-k30 isotropic-64 clouds-64}; }
step_gravnet() { measure gravnet points; }
step_clouds() { measure clouds points; }
step_threads() { measure threads graphs --device cpu ${QUICK:+--only power-law --scale 0.2}; }

# `timeout` needs a process, so each step runs in another copy of this script.
if [ "${1:-}" = --step ]; then
  "step_$2"
  exit
fi

export QUICK=
[ "${1:-}" != --quick ] || { QUICK=1; shift; }
for step in "$@"; do
  declare -F "step_$step" >/dev/null || { echo "there is no step '$step'" >&2; exit 2; }
done
OUT=${OUT:-results}
mkdir -p "$OUT"
export WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT

failed=0
while read -r step limit quick_limit; do
  [ -z "$QUICK" ] || limit=$quick_limit
  [[ -n $step && $limit != 0 && ($# = 0 || " $* " = *" $step "*) ]] || continue
  SECONDS=0
  timeout --kill-after 2 "$limit" bash scripts/check_gpu.sh --step "$step" >"$WORK/$step.log" 2>&1 </dev/null
  case $? in
    0) outcome=passed ;;
    "$UNSUPPORTED") outcome="not run: the sanitizer refuses this device" ;;
    124 | 137) outcome="FAILED: out of time" failed=1 ;;
    *) outcome=FAILED failed=1 ;;
  esac
  printf '%-10s %4d s  %s\n' "$step" $SECONDS "$outcome" | tee -a "$WORK/summary.txt"
  [[ $outcome != FAILED* ]] || tail -n 8 "$WORK/$step.log" | cut -c 1-200 | sed 's/^/    /' | tee -a "$WORK/summary.txt"
  # After every step, so that a run that is cut short loses nothing.
  tar -czf "$OUT/gpu-check.tar.gz" -C "$WORK" .
done <<<"$STEPS"

python3 benchmarks/gpu_targets.py "$WORK" | tee -a "$WORK/summary.txt"
tar -czf "$OUT/gpu-check.tar.gz" -C "$WORK" .
cp "$WORK/summary.txt" "$OUT"
exit $failed
