"""BFS and PageRank against SciPy and NetworkX."""

import networkx as nx  # which comes with torch
import numpy as np
import pytest
import torch
from support import messy_edges, star_edges
from torch_geometric import EdgeIndex

from frontgi_torch import (
    ConvergenceError,
    Graph,
    Machine,
    bfs,
    calibrate,
    explain_bfs,
    pagerank,
    traversal,
)
from frontgi_torch.ops.core.library import native


def chain(nodes):
    return torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])


GRAPHS = {
    "sparse": lambda: (messy_edges(3000, edges=4000), 3000),
    "dense": lambda: (messy_edges(1000, edges=40_000), 1003),
    "large": lambda: (messy_edges(60_000, edges=400_000), 60_000),
    "star": lambda: (star_edges(5000), 5001),
    "chain": lambda: (chain(200), 200),
    "no edges": lambda: (torch.empty(2, 0, dtype=torch.long), 64),
}


def adj_t(edge_index, nodes, weight=None):
    weight = torch.ones(edge_index.size(1)) if weight is None else weight
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, (nodes, nodes))


FORMS = {
    "edge_index": lambda edge_index, nodes: edge_index,
    "int32": lambda edge_index, nodes: edge_index.int(),
    "EdgeIndex": lambda edge_index, nodes: EdgeIndex(edge_index, sparse_size=(nodes, nodes)),
    "Graph": Graph.from_edge_index,
    "bare Graph": lambda *graph: Graph.from_edge_index(*graph, transpose=False),
    "COO": adj_t,
    "CSR": lambda *graph: adj_t(*graph).to_sparse_csr(),
}


@pytest.fixture(params=["kernel", "composed"])
def engine(request, monkeypatch):
    """What CUDA runs is also run on the CPU."""
    if request.param == "composed":
        monkeypatch.setattr(traversal, "search", traversal.composed_search)
        monkeypatch.setattr(native, "_pagerank", traversal.composed_pagerank)


def scipy_hops(edge_index, nodes, sources, max_depth=None):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_array(
        (np.ones(edge_index.size(1)), tuple(edge_index.cpu().numpy())), (nodes, nodes)
    )
    limit = np.inf if max_depth is None else max_depth
    hops = sparse.csgraph.dijkstra(matrix, True, sources, False, True, limit, True)
    return torch.tensor(np.nan_to_num(hops, posinf=-1), dtype=torch.long)


@pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_bfs_agrees_with_scipy(make, form, engine):
    edge_index, nodes = make()
    graph = form(edge_index, nodes)
    for sources, depth in [([3], None), ([0, 9, 9, nodes - 1], None), ([3, 4], 2), ([5], 0)]:
        assert torch.equal(
            bfs(graph, sources, nodes, depth), scipy_hops(edge_index, nodes, sources, depth)
        )


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 2, 11])
@pytest.mark.parametrize("way", ["frontier_node", "marking_node", "unvisited_node", "any"])
def test_each_way_gives_the_same_hops_on_any_team(threads, way, set_threads):
    set_threads(threads)
    edge_index, nodes = GRAPHS["large"]()
    graph, usual = Graph.from_edge_index(edge_index, nodes), Machine.this()
    ways = {"frontier_node", "marking_node", "unvisited_node"}
    dear = dict.fromkeys(ways - {way}, 1e11) if way in ways else {}
    try:
        calibrate(Machine(1, 1, 1, prices=usual.prices | dear))
        hops, counts = bfs(graph, 3), explain_bfs(graph, 3).plan.counts
    finally:
        calibrate(usual)
    assert torch.equal(hops, scipy_hops(edge_index, nodes, [3]))
    taken = {term for term in ways if counts[term] > 0}
    assert taken >= ways - dear.keys()
    assert taken == {way} or way in ("unvisited_node", "any")  # bottom-up has an allowance


def test_a_chain_never_goes_bottom_up_until_its_end():
    graph = Graph.from_edge_index(chain(100_000))
    assert explain_bfs(graph, 0).steps[0].name.startswith("99999 levels, 0 of")


def test_bottom_up_checks_stay_linear_on_dense_layers():
    width, layers = 200, 16
    pairs = torch.cartesian_prod(torch.arange(width), width + torch.arange(width)).T
    graph = Graph.from_edge_index(torch.cat([pairs + width * i for i in range(layers)], 1))
    counts = explain_bfs(graph, 0, machine=Machine(1, 1, 16)).plan.counts
    assert 0 < counts["checked_edge"] <= 2 * graph.num_edges


def test_sources_in_any_dress():
    edge_index = chain(4)
    for source in (
        1,
        np.int32(1),
        [1],
        {1},
        range(1, 2),
        slice(1, 2),
        torch.where(torch.arange(4) == 1),
        torch.tensor(1),
        torch.arange(4) == 1,
    ):
        assert bfs(edge_index, source).tolist() == [-1, 0, 1, 2]
    assert bfs(edge_index, []).tolist() == [-1] * 4


def networkx_ranks(edge_index, nodes, weight=None, **options):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(range(nodes))
    weight = torch.ones(edge_index.size(1)) if weight is None else weight
    graph.add_weighted_edges_from(zip(*edge_index.tolist(), weight.tolist(), strict=True))
    ranks = nx.pagerank(graph, tol=1e-11 / nodes, max_iter=5000, **options)
    return torch.tensor([ranks[node] for node in range(nodes)], dtype=torch.float64)


@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "large"])
def test_pagerank_agrees_with_networkx(name, engine):
    edge_index, nodes = GRAPHS[name]()
    expected = networkx_ranks(edge_index, nodes)
    for form in FORMS.values():
        ranks = pagerank(form(edge_index, nodes), nodes)
        assert (ranks - expected).abs().sum() < 6e-6
        assert abs(ranks.sum() - 1) < 1e-12


def test_pagerank_with_every_option(engine):
    edge_index, nodes = GRAPHS["sparse"]()
    weight = torch.rand(edge_index.size(1), dtype=torch.float64).mul(3).floor()  # a third are zero
    restart, jump = {3: 2.0, 70: 1.0}, torch.rand(nodes)
    for dangling in (None, jump):
        by_node = None if dangling is None else dict(enumerate(jump.tolist()))
        expected = networkx_ranks(
            edge_index, nodes, weight, alpha=0.7, personalization=restart, dangling=by_node
        )
        options = {"damping": 0.7, "tol": 1e-13, "personalization": restart, "dangling": dangling}
        for ranks in (
            pagerank(edge_index, nodes, edge_weight=weight, **options),
            pagerank(adj_t(edge_index, nodes, weight), **options),
        ):
            torch.testing.assert_close(ranks, expected, rtol=0, atol=1e-10)


def test_pagerank_has_the_same_bits_on_any_threads(set_threads):
    graph = Graph.from_edge_index(*GRAPHS["large"]())
    expected = pagerank(graph)
    for threads in (1, 3):
        set_threads(threads)
        assert torch.equal(pagerank(graph), expected)


def test_an_empty_graph_has_no_ranks():
    assert pagerank(torch.empty(2, 0, dtype=torch.long)).shape == (0,)


def test_pagerank_that_does_not_converge_raises(engine):
    with pytest.raises(ConvergenceError, match="max_iter=3"):
        pagerank(chain(50), max_iter=3)
    with pytest.raises(ConvergenceError):
        pagerank(star_edges(5), damping=1.0)


@pytest.mark.cpu_only
def test_bad_arguments():
    edge_index, graph = chain(4), Graph.from_edge_index(chain(4))
    for call, error, text in [
        (lambda: bfs(edge_index, 4), IndexError, "source has node 4"),
        (lambda: bfs(edge_index, [-1]), IndexError, "source has node -1"),
        (lambda: bfs(edge_index, 0.5), ValueError, "source must be a node"),
        (lambda: bfs(edge_index, [True]), ValueError, "source is a mask"),
        (lambda: bfs(edge_index, 0, max_depth=-1), ValueError, "max_depth"),
        (lambda: bfs(edge_index, 0, 3), ValueError, "target index 3"),
        (lambda: bfs(graph, 0, 5), ValueError, "num_nodes is 5"),
        (lambda: bfs(edge_index.tolist(), 0), TypeError, "graph must be"),
        (lambda: bfs(Graph.from_edge_index(edge_index, (4, 5)), 0), ValueError, "bipartite"),
        (lambda: pagerank(graph, damping=1.1), ValueError, "damping"),
        (lambda: pagerank(graph, tol=float("nan")), ValueError, "tol"),
        (lambda: pagerank(graph, max_iter=0), ValueError, "max_iter"),
        (lambda: pagerank(graph, edge_weight=-torch.ones(3)), ValueError, "edge_weight must be"),
        (lambda: pagerank(graph, edge_weight=torch.ones(3) * torch.nan), ValueError, "holds nan"),
        (lambda: pagerank(graph, personalization=[1e308] * 4), ValueError, "from 0 to 1e290"),
        (
            lambda: pagerank(graph, edge_weight=torch.ones(3).double() * 1e-320),
            ValueError,
            "so small",
        ),
        (lambda: bfs(edge_index, 0, max_depth=1.5), ValueError, "max_depth"),
        (lambda: pagerank(graph, personalization=[0, 0, 0, 0]), ValueError, "zero for every"),
        (lambda: pagerank(graph, personalization={9: 1}), IndexError, "personalization has node 9"),
        (lambda: pagerank(graph, dangling=[1, 2]), ValueError, r"dangling must have shape \[4\]"),
    ]:
        with pytest.raises(error, match=text):
            call()


@pytest.mark.cpu_only
def test_a_damaged_graph_is_named():
    graph = Graph.from_edge_index(chain(4))
    with pytest.raises(IndexError, match="index 9"):
        bfs(graph._replace(t_col=torch.tensor([1, 9, 3])), 0)
    with pytest.raises(ValueError, match=r"rowptr\[2\] is 7"):
        bfs(graph._replace(t_rowptr=torch.tensor([0, 1, 7, 3, 3])), 0)
