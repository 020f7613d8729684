#!/usr/bin/env bash
# Builds the CPU kernels in other ways than the usual, and tests each. Name the ways, or none for all.
#
#   sanitizers   AddressSanitizer and UBSan, with malformed calls and the fuzzer
#   clang        $CLANG (clang++-16), with warnings as errors
#   avx512       the AVX-512 tables with their instructions emulated, on a CPU with AVX2
#   no-avx       the usual build on an emulated CPU without AVX
#   aarch64      cross-compiled, under qemu
#   riscv64      the same
#
# On Debian: apt install clang-16 libomp-16-dev qemu-user g++-aarch64-linux-gnu g++-riscv64-linux-gnu
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
python=$root/.venv/bin/python
flags=(-std=c++20 -fopenmp -ffp-contract=off -fno-math-errno -Wall -Wextra -Werror -Wno-psabi -Icsrc)
kernel_tests=(tests/test_{aggregate,attention,more_layers,clouds,periodic,condensation,update,layer_gradients,select_knn,dynamic_layers,traversal,fuzz,malformed}.py)

# Works from here on in a copy of the tree that has no libraries, and keeps its objects between runs.
enter_copy() {
  mkdir -p "build/$1"
  tar -c --exclude='*.so' csrc docs frontgi_torch tests benchmarks native_build.py pyproject.toml |
    tar -x -C "build/$1"
  cd "build/$1"
}

build_library() {
  "$python" -c "import native_build as b
b.build_cpu_library(b.ROOT / 'frontgi_torch/libfrontgi.so', b.ROOT / 'build/libfrontgi')" >build.log ||
    { cat build.log; exit 1; }
}

run_kernel_test() {
  for name in layers searches traversals; do "$@" $name; done
}

cross() {
  local compiler=$1-linux-gnu-g++ out=build/$1
  rm -rf "$out"
  mkdir -p "$out"
  # The objects of our own build that need no torch.
  "$python" - "$1" "$out" "$compiler" "${flags[@]}" -O2 <<'PYTHON'
import shlex, sys, native_build as b
machine, out, *command = sys.argv[1:]
objects = b.cpu_objects(command, b.instruction_sets(machine))
objects |= b.objects_of([b.ROOT / "tests/native/kernel_test.cpp"], command)
with open(f"{out}/commands", "w") as file:
    for name, (source, run) in objects.items():
        if not name.startswith("csrc/ops/"):
            print(shlex.join([*run, "-c", str(source), "-o", f"{out}/{name.replace('/', '-')}"]), file=file)
PYTHON
  xargs -P "$(nproc)" -d '\n' -n 1 sh -c <"$out/commands"
  "$compiler" -fopenmp "$out"/*.o -Wl,--wrap=aligned_alloc -o "$out/kernel_test"
  run_kernel_test "qemu-$1" -L "/usr/$1-linux-gnu" "$out/kernel_test"
}

check() {
  case $1 in
    sanitizers)
      enter_copy sanitizers
      CXXFLAGS="-O1 -g1 -w -fsanitize=address,undefined -fno-sanitize-recover=all" build_library
      # libstdc++ too, or the sanitizer finds no __cxa_throw to wrap.
      LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
        OMP_WAIT_POLICY=passive "$python" -m pytest -q -n 2 --capture=sys "${kernel_tests[@]}" tests/test_{bad_input,planning}.py
      ;;
    clang)
      enter_copy clang
      CXX=${CLANG:-clang++-16} FRONTGI_WERROR=1 build_library
      "$python" -m pytest -q "${kernel_tests[@]}"
      ;;
    avx512)
      enter_copy avx512
      cp -p tests/emulation/simd/avx512.h csrc/simd/
      sed -i 's/__builtin_cpu_[a-z]*("\(avx512[a-z0-9]*\|amd\)")/true/g' csrc/runtime/instruction_set.cpp
      CXXFLAGS="-O1 -w -mavx2 -mfma -mf16c" build_library
      "$python" -m pytest -q "${kernel_tests[@]}" -k "avx512 or fuzz"
      ;;
    no-avx)
      c++ "${flags[@]}" -O2 tests/native/kernel_test.cpp -Wl,--wrap=aligned_alloc \
        $(find build/libfrontgi -name '*.o' -not -path '*/ops/*') -o build/kernel_test
      run_kernel_test qemu-x86_64 -cpu Nehalem build/kernel_test
      ;;
    aarch64 | riscv64) cross "$1" ;;
    *) echo "unknown way: $1" >&2; exit 2 ;;
  esac
}

[ $# -gt 0 ] || set -- sanitizers clang avx512 no-avx aarch64 riscv64
for way in "$@"; do
  echo "== $way"
  (check "$way")
done
