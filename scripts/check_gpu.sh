#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks on a GPU, with the Python that is installed and no network.
# It needs torch, PyG, pytest and pytest-xdist, and ninja to build. A missing peer skips its cases.
#
#   scripts/check_gpu.sh [--quick] [STEP...]
#
#   --quick       a share of each step, without the sanitizers or compiled peers, in nine minutes at most
#   STEP          any of STEPS below, or all of them
#   DATA=folder   holds graphs/ and points/; without it, inputs are generated
#   DEVICE=cpu    tries the tests and benchmarks without a GPU, on tiny inputs
#   OUT=folder    receives gpu-check.tar.gz, and the summary.txt that it holds (results/)
#
# Each step has a time limit, and runs whatever became of the others.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 TQDM_DISABLE=1
DEVICE=${DEVICE:-cuda}

# A step, and its seconds in a full run and in a quick one.
STEPS="
build      540 150
check      120  30
cases      300  40
test       580  70
memcheck   580   0
racecheck  580   0
synccheck  580   0
gather     300  30
layers     580   0
models     580  60
attention  580  30
knn        580  35
gravnet    300  25
clouds     300  25
threads    300  15
"
UNSUPPORTED=77

step_build() {
  FRONTGI_CUDA=1 python3 setup.py --quiet build_ext --inplace
}

step_check() {
  [ "$DEVICE" = cpu ] || nvidia-smi
  python3 -m frontgi_torch --check
}

step_cases() {
  python3 tests/device_cases.py
}

step_test() {
  local share=${QUICK:+25}
  [ "$DEVICE" = cuda ] || share=400
  OMP_NUM_THREADS=1 python3 -m pytest -q --device="$DEVICE" -n auto --dist loadgroup --tb=short \
    -rs --share="${share:-1}"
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

# The results' name, the suite, its kind of data, and more options.
measure() {
  local tiny=
  [ "$DEVICE" = cuda ] || tiny="--scale 0.002 --seconds 0"
  python3 -m benchmarks "$2" --device "$DEVICE" --seconds 0.2 ${DATA:+--data "$DATA/$3"} \
    --out "$WORK/$1" "${@:4}" $tiny
}
step_gather() { measure gather gather graphs --seconds 0.05 ${QUICK:+--widths 47 128}; }
step_layers() { measure layers layers graphs --inputs prepared; }
step_models() {
  measure models models graphs --modes training --only arxiv-{gcn,sage,gin,appnp,own} \
    --precisions float32 tf32 autocast ${QUICK:+--no-compile --precisions float32}
}
step_attention() {
  measure attention models graphs --modes training --only arxiv-{gat,gatv2,transformer} \
    ${QUICK:+--no-compile}
}
step_knn() { measure knn knn points ${QUICK:+--only uniform-3-k30 small-events isotropic-64}; }
step_gravnet() { measure gravnet gravnet points --layers 4 ${QUICK:+--no-peers}; }
step_clouds() { measure clouds clouds points ${QUICK:+--only fps-few condense-clustered periodic-large}; }
step_threads() { measure threads threads graphs --device cpu ${QUICK:+--only power-law --scale 0.2}; }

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
