"""Reads the arguments of PyG's layers, in a way that TorchScript can compile.

Each isinstance on a Union has a function to itself: inside a larger condition, it is scripted into
code that saves but does not load.
"""

from typing import Any, Optional, Tuple, Union

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from frontgi_torch.graph import Graph, GraphLike, GraphTuple, is_matrix, original_form
from frontgi_torch.graph.checks import differs, is_surely
from frontgi_torch.nn import sparse_tensors
from frontgi_torch.ops.core import internals

#: PyG's ``Adj``, or a Graph.
Adjacency = Union[Tensor, SparseTensor, GraphTuple]

#: The features of all nodes, or those of the sources and of the targets.
Features = Union[Tensor, Tuple[Tensor, Optional[Tensor]]]

#: The same, where the targets' may not be missing.
BothFeatures = Union[Tensor, Tuple[Tensor, Tensor]]

#: The graph of each point, or of each source and each target.
Batch = Union[Tensor, Tuple[Tensor, Tensor], None]


def is_sparse_tensor(graph: Adjacency) -> bool:
    return isinstance(graph, SparseTensor)


def is_edge_list(graph: GraphLike) -> bool:
    if isinstance(graph, Tensor):
        return graph.layout == torch.strided
    return False


def has_values(graph: GraphLike) -> bool:
    if not torch.jit.is_scripting():
        graph = native_form(graph)
    if isinstance(graph, Tensor):
        return graph.layout != torch.strided
    return is_matrix(Graph(*graph))


def is_rectangular(graph: Any) -> bool:
    """Whether the counts that a graph carries give it other targets than sources."""
    if isinstance(graph, EdgeIndex):
        counts = graph.sparse_size()
    elif isinstance(graph, Tensor):
        counts = (None, None) if graph.layout == torch.strided else graph.shape[:2]
    else:
        made = Graph(*native_form(graph))
        counts = (None, None) if torch.jit.is_tracing() else (made.num_sources, made.num_targets)
    return None not in counts and counts[0] != counts[1]


def is_coo(graph: Any) -> bool:
    return isinstance(graph, Tensor) and graph.layout == torch.sparse_coo


def entries_of(adj_t: Any) -> Tensor:
    """Those of a COO matrix as an edge list, in the order in which they are stored."""
    return EdgeIndex(
        internals.entries_of(adj_t)[0].flip(0).contiguous(), sparse_size=tuple(adj_t.shape[::-1])
    )


def native_form(graph: Adjacency) -> GraphLike:
    if not torch.jit.is_scripting():
        return sparse_tensors.as_matrix(graph) if is_sparse_tensor(graph) else graph
    assert not isinstance(graph, SparseTensor)
    return graph


def tensor_form(graph: Adjacency) -> Tensor:
    return original_form(native_form(graph))


def _either_form(graph: Adjacency) -> Union[Tensor, SparseTensor]:
    if isinstance(graph, SparseTensor):
        return graph
    return original_form(graph)


#: The graph as PyG's own ``forward`` takes it.
pyg_form = _either_form if WITH_TORCH_SPARSE else tensor_form


def is_broadcast(edge_attr: Tensor, graph: Adjacency) -> bool:
    """Whether PyG would spread a single row of it over the edges."""
    if edge_attr.dim() == 0 or not is_surely(edge_attr.size(0), 1):
        return False
    if is_sparse_tensor(graph) or has_values(native_form(graph)):
        return True
    return tensor_form(graph).size(1) != 1


def is_pair(x: Features) -> bool:
    return not isinstance(x, Tensor)


def split_pair(x: Features) -> Tuple[Tensor, Optional[Tensor]]:
    """The features of the sources and of the targets."""
    if isinstance(x, Tensor):
        return x, x
    return x[0], x[1]


def split_points(x: Union[Tensor, Tuple[Tensor, Tensor]]) -> Tuple[Tensor, Optional[Tensor]]:
    """The points that are searched, and the queries if they are others."""
    if isinstance(x, Tensor):
        return x, None
    return x[0], x[1]


def split_batch(batch: Batch) -> Tuple[Optional[Tensor], Optional[Tensor]]:
    if isinstance(batch, Tensor):
        return batch, batch
    if batch is None:
        return None, None
    return batch[0], batch[1]


def count_targets(
    graph: GraphLike, x: Tensor, root: Optional[Tensor], size: Optional[Tuple[int, int]]
) -> Optional[int]:
    """From the targets' features, or from ``size``, which must agree with the features."""
    if not torch.jit.is_scripting():
        size = None if isinstance(graph, EdgeIndex) else size  # as in PyG, its own sizes count
    targets: Optional[int] = None if root is None else root.size(-2)
    if size is not None and is_edge_list(graph):
        # Either entry may be None outside TorchScript.
        stated_sources: Optional[int] = size[0]
        stated_targets: Optional[int] = size[1]
        if differs(stated_sources, x.size(-2), "size and x give different source counts"):
            raise ValueError(f"size gives {stated_sources} source nodes, but x has {x.size(-2)}")
        if differs(stated_targets, targets, "size and x give different target counts"):
            raise ValueError(f"size gives {stated_targets} target nodes, but x has {targets}")
        if targets is None:
            targets = stated_targets
    return targets
