"""What the cost model chooses and says. Its accuracy is a matter for the benchmark."""

import numpy as np
import pytest
import torch
from support import messy_edges

from frontgi_torch import Graph, Machine, bfs, calibrate, explain, explain_bfs, explain_pagerank
from frontgi_torch.nn import GCNConv
from frontgi_torch.planning.calibration import fit_prices

pytestmark = pytest.mark.cpu_only

CORE = {"core_cache_kib": 1024, "vector_bytes": 32}  # or the plans would depend on the host
CHIPLETS = Machine(domains=16, cores=8, cache_mib=16, **CORE)


def generated(nodes, degree, reach):
    target = torch.arange(nodes).repeat_interleave(degree)
    source = (target + torch.randint_like(target, reach)) % nodes
    return Graph.from_edge_index(torch.stack([source, target]), nodes)


def test_dense_scattered_graphs_that_overflow_the_cache_are_sliced():
    dense = generated(30_000, 60, 30_000)
    explanation = explain(dense, 1024, 1024, machine=CHIPLETS)
    plan = explanation.plan
    assert (plan.strategy, plan.slice_width, plan.threads) == ("features", 64, 128)
    assert "more on cache misses" in explanation.steps[-1].reason
    assert "16 domains of 8 cores and 16 MiB" in str(explanation)
    for graph, width, machine in [
        (generated(30_000, 2, 30_000), 1024, CHIPLETS),
        (generated(30_000, 60, 100), 1024, CHIPLETS),
        (dense, 64, Machine(1, 8, 32, **CORE)),
    ]:
        assert explain(graph, width, width, machine=machine).plan.strategy == "nodes"


def test_small_work_takes_one_thread_because_of_synchronisation():
    (step,) = explain(generated(10, 2, 10), 4, 4, "sage", machine=CHIPLETS).steps
    assert step.plan.threads == 1
    assert "more on synchronisation" in step.reason


def test_the_steps_and_memory_are_those_of_the_layer():
    graph = generated(1000, 4, 1000)
    for arguments, names in [
        ((64, 64, "gcn"), ["gcn_norm", "aggregate_update"]),
        ((64, 8, "gcn"), ["gcn_norm", "update", "aggregate"]),
        ((64, 64, "sgc"), ["gcn_norm", "aggregate", "aggregate_update"]),
        ((64, 64, "gin"), ["aggregate_update"]),
    ]:
        assert [step.name for step in explain(graph, *arguments).steps] == names
    explanation = explain(
        graph, 16, 256, "sage", dtype=torch.float64, machine=Machine(1, 2, 32, **CORE)
    )
    assert 1 <= explanation.peak_bytes / (1000 * 256 * 8) < 1.1


def test_a_forced_plan_is_the_one_explained(monkeypatch):
    monkeypatch.setenv("FRONTGI_STRATEGY", "features")
    monkeypatch.setenv("FRONTGI_SLICE", "24")
    (step,) = explain(messy_edges(100), 64, 64, "sage").steps
    assert (step.plan.strategy, step.plan.slice_width) == ("features", 24)
    assert "forced" in step.reason


def test_searches_and_ranks_are_predicted_from_their_counts():
    graph, alone = generated(20_000, 10, 20_000), Machine(1, 1, 16)
    scanning = Machine(1, 1, 16, prices=alone.prices | {"frontier_edge": 1e6})
    search = explain_bfs(graph, 0, machine=scanning)
    assert 0.9 < search.plan.counts["found_node"] / (bfs(graph, 0) >= 0).sum() <= 1
    assert 0 < search.plan.counts["checked_edge"] < graph.num_edges
    short, long = (explain_pagerank(graph, iterations=n, machine=alone).plan for n in (1, 11))
    assert long.counts["ranked_edge"] - short.counts["ranked_edge"] == 10 * graph.num_edges
    assert explain_pagerank(graph, machine=CHIPLETS).ms < explain_pagerank(graph, machine=alone).ms


@pytest.mark.parametrize("nodes", [0, 1])
def test_graphs_without_edges(nodes):
    graph = Graph.from_edge_index(torch.empty(2, 0, dtype=torch.long), nodes)
    for explanation in (explain(graph, 3, 3), explain_bfs(graph, []), explain_pagerank(graph)):
        assert 0 < explanation.ms < 1
        assert "predicted" in str(explanation)


def test_the_fit_recovers_known_prices():
    generator, prices = np.random.default_rng(0), np.array([3.0, 0.2, 40.0, 7.0])
    counts = generator.lognormal(0, 2, (80, 4)) / prices * [1, 1, 1, 0]
    prior = np.array([1.0, 1.0, 10.0, 5.0])
    fitted = fit_prices(counts, counts @ prices, prior, [0, 1, 2, 3])
    np.testing.assert_allclose(fitted, [*prices[:3], 5], rtol=0.01)
    tied = fit_prices(counts, counts @ prices, prior, [0, 1, 2, 2])
    np.testing.assert_allclose(tied, [*prices[:3], 20], rtol=0.01)


def test_calibration_changes_predictions_and_never_bits():
    graph, layer, x = generated(3000, 40, 3000), GCNConv(100, 100), torch.randn(3000, 100)
    before, expected, predicted = Machine.this(), layer(x, graph), explain(graph, 100, 100)
    try:
        assert calibrate() == Machine.this() != before
        assert explain(graph, 100, 100).ms != predicted.ms
        down, up = (
            Machine.this().prices[t] / before.prices[t] for t in ("marked_edge", "checked_edge")
        )
        assert down == pytest.approx(up)  # so a search keeps its directions
        assert torch.equal(layer(x, graph), expected)
        for term, kind in [("barrier", ("nodes", 1)), ("scaled_edge", ("features",))]:
            calibrate(Machine(1, 1, 1, prices=before.prices | {term: 1e9}))
            plan = explain(graph, 100, 100).steps[-1].plan
            assert (plan.strategy, plan.threads)[: len(kind)] == kind
            assert torch.equal(layer(x, graph), expected)
    finally:
        calibrate(before)


def test_bad_arguments():
    edge_index = messy_edges(10)
    for call, text in [
        (lambda: explain(edge_index, 0, 3), "in_channels"),
        (lambda: explain(edge_index, 3, 3, "gat"), "layer is 'gat'"),
        (lambda: explain(edge_index, 3, 3, dtype=torch.long), "dtype"),
        (lambda: Machine(0, 8, 16), "domains must be positive"),
        (lambda: Machine(1, 8, 16, prices={}), "prices must have"),
        (lambda: calibrate(Machine(1, 8, 16, prices=CHIPLETS.prices | {"edge": -1})), "not a time"),
        (lambda: explain_pagerank(edge_index, iterations=-1), "iterations"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
