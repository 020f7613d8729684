"""The CUDA kernels and their launch logic, run on the host under AddressSanitizer."""

import json
import os
import subprocess
import sys

import pytest
from support import ROOT

import native_build

pytestmark = pytest.mark.cpu_only

EMULATION = ROOT / "tests/emulation"
ORDERS = ["forward", "backward", "shuffled"]


@pytest.fixture(scope="module")
def library():
    work = ROOT / "build/emulation"
    plain = [
        *native_build.CXX,
        f"-I{EMULATION}",
        *native_build.COMMON_FLAGS,
        *native_build.HOST_FLAGS,
        *native_build.TORCH_HEADERS,
        "-O1",
        "-g1",
    ]
    checked = [*plain, "-fsanitize=address,alignment", "-fno-sanitize-recover=all", "-x", "c++"]
    sources = [
        source
        for source in native_build.sources("cuda", ".cu", ".cpp")
        if source.name != "platform.cu"
    ]
    commands = dict.fromkeys([*sources, ROOT / "csrc/runtime/memory.cpp"], checked) | {
        EMULATION / "threads.cpp": plain
    }
    built = work / "out/libemulated.so"
    native_build.build(
        built,
        work,
        commands,
        [*native_build.CXX, "-fsanitize=address,alignment"],
    )
    return built


@pytest.fixture(scope="module", params=ORDERS)
def report(request, library):
    def path_of(name):
        return subprocess.check_output(
            [*native_build.CXX, f"-print-file-name={name}"], text=True
        ).strip()

    environment = os.environ | {
        # libstdc++ too, or the sanitizer finds no __cxa_throw to wrap.
        "LD_PRELOAD": f"{path_of('libasan.so')} {path_of('libstdc++.so')}",
        # Fresh memory is filled with NaN, so that an output left unwritten shows.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"
        ":malloc_fill_byte=255:max_malloc_fill_size=1048576",
        "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
    }
    done = subprocess.run(
        [sys.executable, EMULATION / "run_cases.py", library, request.param],
        env=environment,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout)


def test_the_intended_kernels_ran_and_agreed_with_the_cpu(report):
    assert {"pairs_of_list", "pairs_of_csr", "sort"} <= set(report["conversion"])
    assert {"walk_hub_chunks", "walk_rows"} <= set(report["aggregation"])
    assert report["fusion"] == ["fused_tiles", "walk_hub_chunks"]
    assert {"score_slots", "gate_slots", "walk_hub_chunks", "walk_rows"} <= set(report["attention"])
    assert {"pick_farthest", "claim_in_turn", "repel", "pair_up"} <= set(report["point_clouds"])
    assert "fused_tiles" not in report["wide_layers"]
    assert {"estimate_frame", "walk_tree"} <= set(report["pruned_search"])
    assert {"search_tiles", "merge_parts"} <= set(report["brute_search"])
    assert "walk_tree" not in report["brute_search"]
    assert {"walk_tree", "search_tiles", "merge_parts"} <= set(report["full_balls"])
    assert {"count_in_tree", "walk_tree", "search_tiles"} <= set(report["counted_rows"])


def test_waits_for_the_host(report):
    assert report["waits"] == {
        "layer": 0,
        "conversion": 1,
        "select_knn": 1,
        "knn_graph": 1,
        "radius_graph": 1,
    }


def test_low_rank_data_is_pruned_about_as_well_as_on_the_cpu(report):
    on_device, on_cpu = report["candidates"]
    assert on_device <= 3 * on_cpu
    assert on_device < 400
