"""The CUDA kernels and their launch logic, run on the host under AddressSanitizer."""

import json
import re
import subprocess
import sys

import emulation
import pytest
from support import ROOT

pytestmark = [pytest.mark.cpu_only, pytest.mark.xdist_group("emulation")]


def run_emulated(*arguments):
    emulation.build()
    done = subprocess.run(
        [sys.executable, *arguments],
        env=emulation.environment(),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout


@pytest.fixture(scope="module", params=emulation.ORDERS)
def report(request):
    return json.loads(run_emulated(emulation.FOLDER / "run_cases.py", request.param))


def test_the_intended_kernels_ran_and_agreed_with_the_cpu(report):
    assert {"convert_in_block", "list_pairs", "sort", "write_csr"} <= set(report["conversion"])
    assert {"narrow_and_divide", "walk_tasks", "join_cut_rows"} <= set(report["aggregation"])
    assert {"fused_tiles", "join_cut_rows"} <= set(report["fusion"])
    assert "apply_epilogue" not in report["fusion"]  # as a ReLU after cuBLAS would be
    assert {"sum_columns", "apply_epilogue", "pull_back_epilogue"} <= set(report["epilogues"])
    assert {"score_slots", "gate_slots", "walk_tasks"} <= set(report["attention"])
    assert {"pick_farthest", "claim_in_turn", "repel", "pair_up"} <= set(report["point_clouds"])
    assert "fused_tiles" not in report["wide_layers"]
    assert "filter_tiles" in report["filtered_search"]
    assert report["small layer"] == report["short rows"] == ["walk_tasks"]
    assert set(report["a long row"]) == {"walk_tasks", "join_cut_rows"}
    assert {"estimate_frame", "walk_tree"} <= set(report["pruned_search"])
    assert {"search_tiles", "merge_parts"} <= set(report["brute_search"])
    assert "walk_tree" not in report["brute_search"]
    assert {"walk_tree", "search_tiles", "merge_parts"} <= set(report["full_balls"])
    assert {"count_in_tree", "walk_tree", "search_tiles"} <= set(report["counted_rows"])


def test_waits_for_the_host(report):
    assert report["waits"] == {
        "layers on a Graph": 0,
        "layers on edge_index": 0,
        "select_knn": 1,
        "knn_graph": 1,
        "radius_graph": 1,
    }


def test_low_rank_data_is_pruned_about_as_well_as_on_the_cpu(report):
    on_device, on_cpu = report["candidates"]
    assert on_device <= 3 * on_cpu
    assert on_device < 400


def test_the_filter_leaves_few_queries_to_plain_brute_force(report):
    assert report["unfiltered"] < 400 / 20


def test_a_bad_index_fails_an_assertion_that_names_it(report):
    words = {"col": "source index", "target": "target index", "rowptr": "rowptr must rise"}
    for case, error in report["errors"].items():
        assert "device-side assert" in error and words[case.split()[0]] in error, case


def test_a_hub_is_summed_as_a_tree(report):
    assert report["error of a hub"] < 3e-7


def test_a_share_of_the_ordinary_suite():
    summary = run_emulated("-m", "pytest", "-q", "--device", "emulated", "--share", "40")
    assert int(re.search(r"(\d+) passed", summary)[1]) > 100
