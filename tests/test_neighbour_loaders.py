"""The neighbour loaders and ``negative_sampling``, against what PyG documents and against brute force."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import negative_sampling as imported_from_pyg

from frontgi_torch import conversion_report, convert, patch
from frontgi_torch.loader import LinkNeighborLoader, NeighborLoader, negative_sampling

pytestmark = pytest.mark.cpu_only


def graph(nodes=60, edges=500):
    edge_index = messy_edges(nodes, edges=edges)
    count = edge_index.size(1)
    data = Data(x=torch.randn(nodes, 4), edge_index=edge_index, y=torch.arange(nodes))
    data.time, data.edge_time = torch.randint(50, (nodes,)), torch.randint(50, (count,))
    data.weight = torch.rand(count) * (torch.rand(count) < 0.7)
    return data


def typed_graph():
    data = HeteroData()
    for kind, count in (("a", 30), ("b", 45)):
        data[kind].x, data[kind].time = torch.randn(count, 3), torch.randint(50, (count,))
    for source, target in (("a", "b"), ("b", "a"), ("a", "a")):
        edge_index = messy_edges(data[source].num_nodes, data[target].num_nodes)
        data[source, "to", target].edge_index = edge_index
        data[source, "to", target].weight = torch.rand(edge_index.size(1))
    return data


def assert_is_a_subgraph(batch, data):
    if isinstance(data, Data):
        batch, data = (
            HeteroData({"n": each.to_dict(), ("n", "to", "n"): each.to_dict()})
            for each in (batch, data)
        )
    for kind in data.node_types:
        assert torch.equal(batch[kind].x, data[kind].x[batch[kind].n_id])
    for kind in data.edge_types:
        (source, target), own = batch[kind].edge_index, batch[kind].e_id
        ends = torch.stack([batch[kind[0]].n_id[source], batch[kind[2]].n_id[target]])
        assert torch.equal(ends, data[kind].edge_index[:, own])
        assert torch.equal(batch[kind].weight, data[kind].weight[own])


def candidates(data, batch, node, options):
    """The ids of the edges that it may take."""
    source, target = data.edge_index
    allowed = target == batch.n_id[node]
    if attribute := options.get("time_attr"):
        times = data.time[source] if attribute == "time" else data.edge_time
        seed_times = batch.get("seed_time", data.time[batch.n_id])
        allowed &= times <= seed_times[batch.batch[node]]
    return allowed.nonzero()[:, 0]


OPTIONS = [
    {},
    {"replace": True},
    {"disjoint": True},
    {"weight_attr": "weight"},
    {"weight_attr": "weight", "replace": True},
    {"time_attr": "time"},
    {"time_attr": "time", "temporal_strategy": "last"},
    {
        "time_attr": "edge_time",
        "input_time": torch.arange(60, device="cpu"),
        "weight_attr": "weight",
    },
]


@pytest.mark.parametrize("fan_outs", [[3, 2], [-1, 0, 2], []], ids=str)
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: " ".join(options))
def test_each_node_takes_what_its_hop_allows(options, fan_outs):
    data = graph()
    for batch in NeighborLoader(data, fan_outs, batch_size=25, shuffle=True, **options):
        assert_is_a_subgraph(batch, data)
        assert torch.equal(batch.n_id[: batch.batch_size], batch.input_id)
        trees = batch.get("batch", torch.zeros_like(batch.n_id))
        assert (
            len((trees * 100 + batch.n_id).unique())
            == batch.num_nodes
            == sum(batch.num_sampled_nodes)
        )
        source, target = batch.edge_index
        assert torch.equal(trees[source], trees[target]) and (target.diff() >= 0).all()
        new = [each for each in dict.fromkeys(source.tolist()) if each >= batch.batch_size]
        assert new == [*range(batch.batch_size, batch.num_nodes)]

        hops = torch.repeat_interleave(torch.tensor(batch.num_sampled_nodes))
        assert hops[target].bincount(minlength=len(fan_outs)).tolist() == batch.num_sampled_edges
        for node, hop in enumerate(hops.tolist()):
            possible, taken = candidates(data, batch, node, options), batch.e_id[target == node]
            wanted, replaces = [*fan_outs, 0][hop], options.get("replace")
            if wanted < 0 or (wanted >= len(possible) and not replaces):
                wanted = len(possible)
            elif "weight_attr" in options:
                possible = possible[data.weight[possible] > 0]
            assert torch.isin(taken, possible).all() and (
                replaces or len(taken.unique()) == len(taken)
            )
            assert len(taken) == (
                wanted if replaces and len(possible) else min(wanted, len(possible))
            )
            if "temporal_strategy" in options and len(taken):
                times = data.time[data.edge_index[0]]
                assert times[taken].min() == times[possible].topk(len(taken))[0][-1]


def test_induced_and_bidirectional_subgraphs():
    data = graph()
    batch = next(iter(NeighborLoader(data, [2], batch_size=6, subgraph_type="induced")))
    assert_is_a_subgraph(batch, data)
    inside = torch.isin(data.edge_index, batch.n_id).all(0)
    assert batch.e_id.sort()[0].tolist() == inside.nonzero()[:, 0].tolist()
    assert next(
        iter(NeighborLoader(data, [2], batch_size=6, subgraph_type="bidirectional"))
    ).is_undirected()


@pytest.mark.parametrize(
    "options", [{}, {"time_attr": "time"}, {"weight_attr": "weight"}, {"subgraph_type": "induced"}]
)
def test_a_heterogeneous_graph(options):
    data = typed_graph()
    fan_outs = dict(zip(data.edge_types, ([2, 1], [-1, 2], [0, 3]), strict=True))
    batch = next(
        iter(NeighborLoader(data, fan_outs, ("a", torch.arange(3, 9)), batch_size=6, **options))
    )
    assert_is_a_subgraph(batch, data)
    assert batch["a"].n_id[:6].tolist() == [*range(3, 9)] and batch["a"].batch_size == 6
    if "time_attr" in options:
        for store in batch.node_stores:
            assert (store.time <= batch["a"].time[store.batch]).all()
    elif "subgraph_type" not in options:
        into_seeds = torch.isin(data["b", "a"].edge_index[1], torch.arange(3, 9)).sum()
        assert [batch[kind].num_sampled_edges[0] for kind in data.edge_types] == [0, into_seeds, 0]
        assert batch["b"].num_sampled_nodes[0] == 0 < batch["a", "b"].num_sampled_edges[1]


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("is_temporal", [False, True])
@pytest.mark.parametrize("is_typed", [False, True])
def test_links_with_negative_samples(mode, is_temporal, is_typed):
    data, kind = typed_graph() if is_typed else graph(), ("a", "to", "b")
    pairs = (data[kind] if is_typed else data).edge_index[:, :20]
    options = {"time_attr": "time", "edge_label_time": torch.full([20], 40)} if is_temporal else {}
    labelled, negatives = (kind, pairs) if is_typed else pairs, {"mode": mode, "amount": 2}
    for batch in LinkNeighborLoader(
        data, [3, 2], labelled, neg_sampling=negatives, batch_size=8, **options
    ):
        assert_is_a_subgraph(batch, data)
        of_source, of_target, own = (
            (batch["a"], batch["b"], batch[kind]) if is_typed else [batch] * 3
        )
        if mode == "binary":
            assert own.edge_label.tolist() == [1] * len(own.input_id) + [0] * 2 * len(own.input_id)
            source, target = own.edge_label_index[:, own.edge_label == 1]
        else:
            source, target = of_source.src_index, of_target.dst_pos_index
        assert torch.equal(
            torch.stack([of_source.n_id[source], of_target.n_id[target]]), pairs[:, own.input_id]
        )


def is_uniform(counts, shares):
    """Pearson's statistic, within five standard deviations."""
    counts, shares = torch.as_tensor(counts).double(), torch.as_tensor(shares).double()
    expected, freedom = shares / shares.sum() * counts.sum(), len(counts) - 1
    return ((counts - expected) ** 2 / expected).sum() < freedom + 5 * (2 * freedom) ** 0.5


def draws_from_a_star(leaves, fan_out, weights=None, **options):
    star = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves).long()])
    data = Data(edge_index=star, num_nodes=leaves + 1, weight=weights)
    options |= {"weight_attr": None if weights is None else "weight", "disjoint": True}
    loader = NeighborLoader(data, [fan_out], torch.zeros(6000).long(), batch_size=6000, **options)
    return next(iter(loader)).e_id.view(6000, fan_out)


def test_every_subset_is_as_likely_and_weights_count():
    subsets = Counter(map(frozenset, draws_from_a_star(6, 3).tolist()))
    assert len(subsets) == 20 and is_uniform([*subsets.values()], [1] * 20)
    pairs = draws_from_a_star(5, 2, replace=True) @ torch.tensor([5, 1])
    assert is_uniform(pairs.bincount(), [1] * 25)
    assert is_uniform(draws_from_a_star(300, 150).flatten().bincount(), [1] * 300)
    weights = torch.tensor([1.0, 2, 3, 4])
    assert is_uniform(draws_from_a_star(4, 3, weights, replace=True).flatten().bincount(), weights)
    subsets, shares = (
        Counter(map(frozenset, draws_from_a_star(4, 2, weights).tolist())),
        weights / 10,
    )
    chances = [
        shares[i] * shares[j] * (1 / (1 - shares[i]) + 1 / (1 - shares[j])) for i, j in subsets
    ]
    assert is_uniform([*subsets.values()], chances)


def test_draws_follow_the_seed_on_any_threads_and_differ_between_workers_and_epochs(set_threads):
    data, found = graph(3000, 60_000), []
    for threads in (1, 2, 5):
        set_threads(threads), torch.manual_seed(3)
        found.append(next(iter(NeighborLoader(data, [5, 5], batch_size=2000))).e_id)
    assert all(torch.equal(found[0], other) for other in found)
    loader = NeighborLoader(
        data, [5, 5], torch.zeros(2).long(), num_workers=2, persistent_workers=True
    )
    assert len({tuple(batch.e_id.tolist()) for _ in range(2) for batch in loader}) == 4


@pytest.mark.parametrize("workers", [0, 1])
def test_features_may_be_in_a_mapped_file_and_transforms_see_them(tmp_path, workers):
    data = graph()
    np.save(tmp_path / "x.npy", data.x.numpy())
    mapped = data.clone()
    mapped.x = np.load(tmp_path / "x.npy", mmap_mode="r")

    def doubled(batch):
        return batch.apply(lambda x: 2 * x, "x")

    for batch in NeighborLoader(mapped, [3], batch_size=30, transform=doubled, num_workers=workers):
        assert torch.equal(batch.x, 2 * data.x[batch.n_id])
    assert isinstance(mapped.x, np.memmap)


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        ({}, {"input_nodes": torch.tensor([60], device="cpu")}, IndexError, "a seed is node 60"),
        ({}, {"input_nodes": torch.tensor([-1], device="cpu")}, IndexError, "a seed is node -1"),
        ({}, {"num_neighbors": [-2]}, ValueError, "num_neighbors must list"),
        ({}, {"num_neighbors": [1.5]}, ValueError, "num_neighbors must list"),
        ({}, {"num_neighbors": [2**30], "replace": True}, ValueError, "more edges than the limit"),
        ({"edge_index": lambda ids: ids + 5}, {}, IndexError, "edge_index has node"),
        ({"weight": torch.neg}, {"weight_attr": "weight"}, ValueError, "not negative"),
        ({"time": torch.Tensor.float}, {"time_attr": "time"}, TypeError, "must hold integers"),
        ({}, {"time_attr": "edge_time"}, ValueError, "needs input_time"),
        ({}, {"temporal_strategy": "first"}, ValueError, "temporal_strategy"),
        ({}, {"subgraph_type": "induced", "disjoint": True}, ValueError, "induced"),
    ],
)
def test_bad_input(change, options, error, words):
    data = graph()
    data.update({key: function(data[key]) for key, function in change.items()})
    with pytest.raises(error, match=words):
        [*NeighborLoader(data, **{"num_neighbors": [2], "batch_size": 60} | options)]


def test_pygs_own_classes_use_ours_under_patch():
    data = graph()
    with patch(), operators_run() as ran:
        assert_is_a_subgraph(
            next(iter(torch_geometric.loader.NeighborLoader(data, [2], weight_attr="weight"))), data
        )
        assert_is_a_subgraph(next(iter(torch_geometric.loader.LinkNeighborLoader(data, [2]))), data)
        imported_from_pyg(data.edge_index)
        backward = torch_geometric.sampler.NeighborSampler(data, [2], sample_direction="backward")
        if not torch_geometric.typing.WITH_TORCH_SPARSE:
            with pytest.raises(NotImplementedError, match="sample_direction"):
                next(iter(torch_geometric.loader.NodeLoader(data, backward)))
    assert {"frontgi::_sample_neighbours", "frontgi::_sample_negatives"} <= ran
    with operators_run() as ran:
        imported_from_pyg(data.edge_index)
    assert "frontgi::_sample_negatives" not in ran


@pytest.mark.parametrize("capture", [False, True])
def test_trimming_stays_on_the_kernels(capture):
    stock, ours = pyg.GraphSAGE(4, 8, 3), convert(pyg.GraphSAGE(4, 8, 3), capture=capture)
    ours.load_state_dict(stock.state_dict())
    for batch in NeighborLoader(graph(300, 3000), [3, 3, 3], torch.arange(40), batch_size=8):
        counts = {
            f"num_sampled_{kind}_per_hop": batch[f"num_sampled_{kind}"]
            for kind in ("nodes", "edges")
        }
        torch.testing.assert_close(
            *(model(batch.x, batch.edge_index, **counts) for model in (ours, stock))
        )
    report = conversion_report(ours)
    assert all(entry.status == "swapped" for entry in report)
    assert report.capture.startswith("captured") == capture and ours._frontgi.guard._captures <= 2


@pytest.mark.parametrize("edges", [0, 30, 300, 5000])
@pytest.mark.parametrize("kind", ["directed", "undirected", "bipartite"])
def test_negative_samples_are_distinct_and_never_edges(edges, kind):
    sizes, options = (
        (40, 25) if kind == "bipartite" else (40, 40),
        {"force_undirected": kind == "undirected"},
    )
    edge_index = torch.stack([torch.randint(size, (edges,)) for size in sizes])
    taken = {*map(tuple, edge_index.t().tolist())}
    free = {pair for pair in itertools.product(*map(range, sizes)) if pair not in taken}
    free = {pair for pair in free if kind == "bipartite" or pair[0] != pair[1]}
    free = {pair for pair in free if kind != "undirected" or pair[::-1] in free}
    for wanted, count in ((None, edges), (20, 20), (0.2, edges // 5), (10**12, 10**12)):
        found = negative_sampling(
            edge_index.int(), sizes if kind == "bipartite" else 40, wanted, **options
        )
        pairs = {*map(tuple, found.t().tolist())}
        assert pairs <= free and found.shape == (2, len(pairs)) == (2, min(count, len(free)))
        assert kind != "undirected" or all(pair[::-1] in pairs for pair in pairs)


@pytest.mark.parametrize("nodes", [5, 20])
def test_negative_samples_are_uniform_and_cost_nothing_for_each_node(nodes):
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
    drawn = Counter(
        tuple(pair)
        for _ in range(3000)
        for pair in negative_sampling(edge_index, nodes).t().tolist()
    )
    assert len(drawn) == nodes * (nodes - 1) - 3 and is_uniform([*drawn.values()], [1] * len(drawn))
    assert negative_sampling(edge_index, 2**31 - 2).shape == (2, 3)
    with pytest.raises(IndexError, match="index 2"):
        negative_sampling(edge_index, 2)
    with pytest.raises(ValueError, match="num_neg_samples"):
        negative_sampling(edge_index, 5, -1)
