"""Builds and runs the C++ tests of the runtime, and of the kernels without torch."""

import os
import re
import subprocess

import pytest
from support import ROOT

import native_build

pytestmark = pytest.mark.cpu_only

SOURCE = ROOT / "tests/native/runtime_test.cpp"
COMPILE = ["c++", "-std=c++20", "-fopenmp", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'csrc'}"]
PINNING = ["pins_large_work_only", "does_not_pin"]
CASES = [name for name in re.findall(r"CASE\((\w+)\)", SOURCE.read_text()) if name not in PINNING]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = tmp_path_factory.mktemp("native") / "runtime_test"
    subprocess.run(
        [*COMPILE, SOURCE, *(ROOT / "csrc/runtime").glob("*.cpp"), "-o", program], check=True
    )

    def run_case(name, launcher=(), **variables):
        folder, environment = tmp_path_factory.mktemp(name), os.environ | variables
        done = subprocess.run(
            [*launcher, program, name],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.stdout == "passed\n", done.stderr

    return run_case


@pytest.mark.parametrize("name", CASES)
def test_runtime(run, name):
    run(name, OMP_THREAD_LIMIT="3" if name == "smaller_team_finishes" else "16")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="pinning needs two CPUs")
def test_real_pinning(run):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    on_both = ["taskset", "-c", f"{first},{second}"]
    run("pins_large_work_only", on_both, FRONTGI_DOMAINS=f"{first};{second}")
    run("does_not_pin", on_both, FRONTGI_DOMAINS=f"{first};{second}", FRONTGI_PIN="0")
    run("does_not_pin", on_both, FRONTGI_DOMAINS=f"{first},{second}")
    run(
        "does_not_pin",
        on_both,
        FRONTGI_DOMAINS=f"{first};{second}",
        OMP_PROC_BIND="true",
        OMP_PLACES=f"{{{first},{second}}}",
    )


def test_kernels_without_torch_and_with_failing_allocations(tmp_path):
    work = ROOT / "build/libfrontgi"
    native_build.build_cpu_library(tmp_path / "unused.so", work)  # `make build` has done the work
    names = native_build.cpu_objects([], native_build.instruction_sets())
    objects = [work / name for name in names if not name.startswith("csrc/ops/")]
    source, program = SOURCE.with_name("kernel_test.cpp"), tmp_path / "kernel_test"
    subprocess.run(
        [*COMPILE, "-O1", source, *objects, "-Wl,--wrap=aligned_alloc", "-o", program], check=True
    )
    for name in re.findall(r"CASE\((\w+)\)", source.read_text()):
        assert subprocess.check_output([program, name], text=True, timeout=300) == "passed\n"
