import io

import pytest
import torch
from support import messy_edges
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

from frontgi_torch import Graph
from frontgi_torch.graph import original_form
from frontgi_torch.nn import GCNConv


def test_counts_are_inferred_stated_or_carried():
    edge_index = torch.tensor([[0, 4], [2, 1]])
    for graph, counts in [
        (Graph.from_edge_index(edge_index), (5, 5)),
        (Graph.from_edge_index(edge_index, (6, 3)), (6, 3)),
        (Graph.from_edge_index(EdgeIndex(edge_index, sparse_size=(7, 4))), (7, 4)),
    ]:
        assert (graph.num_sources, graph.num_targets, graph.num_edges) == (*counts, 2)
        assert torch.equal(original_form(graph), edge_index)
    assert Graph.from_edge_index(edge_index[:, :0]).num_targets == 0


def test_saved_loaded_and_moved():
    graph = Graph.from_edge_index(messy_edges(9), 9)
    saved = io.BytesIO()
    torch.save(graph, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    assert isinstance(loaded, Graph)
    torch.testing.assert_close(loaded, graph)
    for moved in (graph.to("meta"), Data(graph=graph, num_nodes=9).to("meta").graph):
        assert isinstance(moved, Graph)
        assert all(part.is_meta for part in moved)
        assert (moved.num_sources, moved.num_edges) == (9, graph.num_edges)


def test_collated_graphs_are_refused():
    data = Data(x=torch.ones(9, 3), graph=Graph.from_edge_index(messy_edges(9), 9))
    batch = Batch.from_data_list([data, data])
    with pytest.raises(ValueError, match="cannot be collated"):
        GCNConv(3, 3)(batch.x, batch.graph)
    with pytest.raises((ValueError, torch.jit.Error)):
        GCNConv(3, 3)(batch.x, tuple(batch.graph))
