import pytest
import torch
from support import messy_edges, star_edges

from frontgi_torch import Graph


def by_target(edge_index):
    return edge_index[:, edge_index[1].argsort(stable=True)]


CASES = {
    "small": lambda: messy_edges(9, 6),
    "parallel": lambda: messy_edges(3000, 2000, 100_000),
    "sparse": lambda: messy_edges(90_000, 90_000, 9000),
    "sorted": lambda: by_target(messy_edges(3000, 20_000, 30_000)),
    "sorted but for the end": lambda: torch.cat(
        [by_target(messy_edges(500, 500, 9000)), torch.tensor([[1], [0]])], 1
    ),
    "star": lambda: star_edges(20_000),
    "one edge": lambda: torch.tensor([[2], [1]]),
}


@pytest.mark.parametrize("make", CASES.values(), ids=CASES)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("threads", [1, 5])
def test_conversion_and_transpose_are_stable_sorts(make, dtype, threads, set_threads):
    set_threads(threads)
    edge_index = make()
    sources, targets = (edge_index.amax(1) + 3).tolist()
    graph = Graph.from_edge_index(edge_index.to(dtype), (sources, targets))

    order = edge_index[1].argsort(stable=True)
    source, target = edge_index[:, order]
    assert torch.equal(graph.edge_id.long(), order)
    assert torch.equal(graph.col.long(), source)
    assert torch.equal(graph.rowptr.long(), torch.searchsorted(target, torch.arange(targets + 1)))

    order = source.argsort(stable=True)
    assert torch.equal(graph.t_position.long(), order)
    assert torch.equal(graph.t_col.long(), target[order])
    assert torch.equal(
        graph.t_rowptr.long(), torch.searchsorted(source[order], torch.arange(sources + 1))
    )
