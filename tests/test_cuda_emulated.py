"""The CUDA kernels and their launch logic, run on the host under AddressSanitizer."""

import json
import re
import subprocess
import sys
from collections import Counter

import emulation
import numpy as np
import pytest
from support import PRIVATE_ON_GPU, ROOT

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
    assert {"pick_among_all", "claim_in_batches", "repel", "pair_up"} <= set(report["point_clouds"])
    assert {"pick_together", "split_in_block", "claim_the_others"} <= set(report["large_clouds"])
    assert "fused_tiles" not in report["wide_layers"]
    assert "filter_tiles" in report["filtered_search"]
    assert "fill_table" in report["tabled_search"] and "search_tiles" not in report["tabled_search"]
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
    """A task adds its 64 edges in order, which alone gives 5.9e-7 here. One chain gives 2e-3."""
    in_one_task = np.full(64, 0.1, np.float32).cumsum(dtype=np.float32)[-1] / 6.4 - 1
    assert report["error of a hub"] < abs(in_one_task) + 3e-7


@pytest.fixture(scope="module")
def work():
    printed = run_emulated(emulation.FOLDER / "count_work.py")
    return {name: Counter(events) for name, events in json.loads(printed).items()}


def test_five_gin_layers_on_32_molecules_take_few_launches_and_no_wait(work):
    gin = work["gin"]
    assert gin["aten::mm"] + gin["aten::addmm"] == 29  # so no product went uncounted
    assert gin.total() <= 100
    assert gin["wait"] == gin["sort"] == 0


def test_launches_do_not_grow_with_the_relations(work):
    assert work["90 relations"] == work["3 relations"]


def test_a_large_graph_is_sorted_once_with_one_wait(work):
    assert (work["unsorted"]["sort"], work["unsorted"]["wait"]) == (2, 1)
    assert (work["sorted"]["sort"], work["sorted"]["wait"]) == (1, 1)  # the other direction
    assert work["pooling"]["walk_tasks"] == 1 and work["pooling"]["sort"] == 0


def test_batch_norm_relu_and_dropout_make_half_of_torchs_passes(work):
    """Reads and writes of a whole matrix, forward and then backward. Torch's mask is a quarter."""
    torchs = {"batch norm": 3 + 5, "relu": 2 + 3, "dropout": 2.25 + 2.25}
    launches = work["epilogue"]
    assert launches == {"sum_columns": 2, "apply_epilogue": 1, "pull_back_epilogue": 1}
    ours = {"sum_columns": 1 + 2, "apply_epilogue": 2, "pull_back_epilogue": 3}
    assert sum(ours.values()) <= sum(torchs.values()) / 2


def test_attention_walks_once_forward_and_gathers_rows_at_most_twice_backward(work):
    assert work["gatv2"]["walk_tasks"] == work["transformer"]["walk_tasks"] == 3
    assert work["gat"]["walk_tasks"] == 4  # two of which read a number for each edge and head
    for name in ("gat", "gatv2", "transformer"):
        assert work[name]["score_slots"] == work[name]["wait"] == 0


def test_a_gravnet_step_does_not_wait(work):
    assert work["gravnet"]["wait"] == work["gravnet"]["dot_edges"] == 0
    assert work["gravnet"].total() <= 60


def test_captured_messages_need_fewer_bytes_and_multiplications():
    stock, ours = json.loads(run_emulated(emulation.FOLDER / "count_traffic.py"))
    assert (
        ours["bytes"] < stock["bytes"] / 3
        and ours["multiplications"] < stock["multiplications"] / 3
    )
    assert ours["atomic sums"] == 0 < stock["atomic sums"]
    # Forward is one pass, and backward one for each end of the edges. The decoder takes as many.
    assert ours["passes"] == 6


def test_a_tree_takes_few_sorts(work):
    assert (work["small events"]["sort"], work["small events"]["split_in_block"]) == (0, 1)
    assert work["large event"]["sort"] == 1


def test_a_small_wide_search_takes_five_launches_and_one_wait(work):
    assert work["wide points"]["wait"] == work["wide points"]["fill_table"] == 1
    assert work["wide points"].total() == 6


def test_a_share_of_the_ordinary_suite():
    summary = run_emulated("-m", "pytest", "-q", "--device", "emulated", "--share", "40")
    assert int(re.search(r"(\d+) passed", summary)[1]) > 100


def test_no_spoiled_argument_crashes_an_operator_that_only_a_gpu_has():
    tried = run_emulated(emulation.FOLDER / "spoil_arguments.py").splitlines()
    assert {line.split()[0] for line in tried} == PRIVATE_ON_GPU
