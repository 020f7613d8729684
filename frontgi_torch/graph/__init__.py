"""Adjacency by target, made from any accepted form."""

import sys
from typing import Any, NamedTuple, NoReturn, Optional, Tuple, Union

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph import matrices
from frontgi_torch.graph.checks import differs, is_present
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.cuda import may_wait
from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.tracing import is_compiling, is_plain_call
from frontgi_torch.ops.tasks import both_with_tasks

ADVICE = (
    "Only frontgi_torch's layers take a prepared Graph. "
    "Pass any other layer the edge_index itself, or graph.to_tensor()."
)


def _is_called_by_a_peer() -> bool:
    """PyG's layers would take the first two fields for the rows of an edge_index."""
    if is_compiling():
        return False
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return caller.startswith(("torch_geometric.nn.", "torch_geometric.utils."))


def _can_ask_gpu(ids: Tensor) -> bool:
    """On a GPU, a bad index ends the process's use of it. Preparing a graph is rare enough to wait
    for a check, and then lets the CPU raise its usual error."""
    return ids.is_cuda and is_eager(ids) and may_wait(ids)


def _is_outside(ids: Tensor, count: int) -> Tensor:
    return ((ids < 0) | (ids.long() >= count)).any()


class Graph(NamedTuple):
    """A graph prepared once, for use in any layer in place of ``edge_index``.

    Make one with :meth:`from_edge_index` or :meth:`from_adj_t`. It gives the results of the form that
    it was made from. It holds tensors only, an empty one meaning absent, so it can be saved, scripted,
    traced and exported.
    """

    rowptr: Tensor  # [targets + 1]: where each target's edges begin
    col: Tensor  # [edges]: their sources
    edge_id: Tensor  # [edges]: their places in edge_index or adj_t; absent for a CSR adj_t
    value: Tensor  # [edges]: their values in adj_t; absent for edge_index
    t_rowptr: Tensor  # the same by source, for backward
    t_col: Tensor
    t_position: Tensor  # [edges]: each transposed edge's position in col
    sources: Tensor  # [sources, 0]: a count that tracing does not freeze

    @staticmethod
    def from_edge_index(
        edge_index: Tensor,
        num_nodes: Union[int, Tuple[int, int], None] = None,
        *,
        transpose: bool = True,
    ) -> "Graph":
        """From ``[2, edges]`` with sources in row 0.

        ``num_nodes`` is one count, or ``(sources, targets)``; by default, the highest index plus one.
        ``transpose=False`` saves time and memory where no gradient will be taken.
        """
        require_tensor("edge_index", edge_index)
        if edge_index.layout != torch.strided:
            raise ValueError("edge_index is a sparse matrix; use Graph.from_adj_t")
        sources, targets = node_counts(edge_index, num_nodes)
        ids = plain_tensor(edge_index)
        if _can_ask_gpu(ids) and ids.dim() == 2 and len(ids) == 2:
            if _is_outside(ids[0], sources) | _is_outside(ids[1], targets):
                ids = ids.cpu()
        graph = _from_edge_index(ids, sources, targets, False, True)
        return _prepared(with_transpose(graph) if transpose else graph)

    @staticmethod
    def from_adj_t(adj_t: Tensor, *, transpose: bool = True) -> "Graph":
        """From a torch sparse matrix whose rows are the targets. Its values are edge weights."""
        require_tensor("adj_t", adj_t)
        if adj_t.layout == torch.strided:
            raise ValueError(
                "adj_t must be a sparse matrix; for [2, edges], use Graph.from_edge_index"
            )
        graph = _from_adj_t(adj_t)
        if _can_ask_gpu(graph.col) and _is_outside(graph.col, graph.num_sources):
            with_transpose(graph.to("cpu"))
        return _prepared(with_transpose(graph) if transpose else graph)

    @property
    def num_sources(self) -> int:
        return self.sources.size(0)

    @property
    def num_targets(self) -> int:
        return self.rowptr.size(0) - 1

    @property
    def num_edges(self) -> int:
        return self.col.size(0)

    @property
    def device(self) -> torch.device:
        return self.rowptr.device

    def to(self, device: Union[torch.device, str, int], non_blocking: bool = False) -> "Graph":
        moved = Graph._make(
            part.to(torch.device(device), non_blocking=non_blocking) for part in self
        )
        return moved if non_blocking or moved.rowptr is self.rowptr else _prepared(moved)

    def to_tensor(self) -> Tensor:
        """The ``edge_index`` or ``adj_t`` that it was made from."""
        return original_form(self)

    # Code that takes a Graph for a tensor is told so, however it begins.

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Graph has no '{name}'. {ADVICE}")

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, (int, slice)) or _is_called_by_a_peer():
            raise TypeError(f"a Graph cannot be indexed as a tensor. {ADVICE}")
        return tuple.__getitem__(self, index)

    def __repr__(self) -> str:
        counts = f"sources={self.num_sources}, targets={self.num_targets}, edges={self.num_edges}"
        return f"Graph({counts}, device='{self.device}')"


GraphTuple = Tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]

#: Annotates a graph argument in code that is to be scripted, where a Union with Graph itself fails.
GraphLike = Union[Tensor, GraphTuple]

internals.register_namedtuple(Graph, serialized_type_name="frontgi_torch.Graph")
torch.serialization.add_safe_globals([Graph])


def require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, but it is {type(value).__name__}")


def require_graph_like(graph: object) -> None:
    if isinstance(graph, Tensor) or (isinstance(graph, tuple) and len(graph) == len(Graph._fields)):
        return
    advice = ""
    if isinstance(graph, list) and len(graph) == len(Graph._fields):
        advice = ". Graphs cannot be collated into a Batch; make one from the batch's edge_index"
    raise ValueError(
        f"edge_index must be a [2, edges] tensor, a sparse tensor or a Graph, "
        f"but it is {type(graph).__name__}{advice}"
    )


def stated_size(edge_index: object) -> Tuple[Optional[int], Optional[int]]:
    """The node counts that a PyG ``EdgeIndex`` carries."""
    return edge_index.sparse_size() if hasattr(edge_index, "sparse_size") else (None, None)


def plain_tensor(edge_index: Tensor) -> Tensor:
    """Unwraps a PyG ``EdgeIndex``."""
    if not torch.jit.is_scripting():
        return edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
    return edge_index


def node_counts(
    edge_index: Tensor, num_nodes: Union[int, Tuple[int, int], None]
) -> Tuple[int, int]:
    """Of sources and targets: those given, those that it carries, or its highest index plus one."""
    if num_nodes is None:
        known = stated_size(edge_index)
        highest = max(int(plain_tensor(edge_index).max()) + 1, 0) if edge_index.numel() else 0
        fallback = max(highest, known[0] or 0, known[1] or 0)
        sources, targets = (fallback if count is None else count for count in known)
        return sources, targets
    counts = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if len(counts) != 2 or any(isinstance(count, float) or count < 0 for count in counts):
        raise ValueError(f"num_nodes must be a count or a pair of counts, but it is {num_nodes}")
    return counts[0], counts[1]


def _from_edge_index(
    edge_index: Tensor, sources: int, targets: int, reverse: bool, with_edge_id: bool
) -> Graph:
    source_rows, target_rows = (
        edge_index.new_empty((sources, 0)),
        edge_index.new_empty((targets, 0)),
    )
    rowptr, col, edge_id = ops.build_csr(
        edge_index, source_rows, target_rows, reverse, with_edge_id
    )
    absent = col.new_empty(0)
    return Graph(rowptr, col, edge_id, absent, absent, absent, absent, source_rows)


def _from_adj_t(adj_t: Tensor) -> Graph:
    if adj_t.dim() != 2 or adj_t.dense_dim() != 0:
        raise ValueError(f"adj_t must be a matrix of numbers, but its shape is {list(adj_t.shape)}")
    rowptr, col, place, value = matrices.by_target(adj_t)
    absent = col.new_empty(0)
    sources = col.new_empty((adj_t.size(1), 0))
    return Graph(rowptr, col, place, value, absent, absent, absent, sources)


def coalesced(graph: Graph) -> Graph:
    """A matrix's repeated entries as one, which is how PyG leaves them when it adds loops."""
    sources = graph.sources.size(0)
    if not is_matrix(graph) or matrices.is_canonical(graph.rowptr, graph.col, sources):
        return graph
    return _from_adj_t(matrices.merged(graph.rowptr, graph.col, graph.value, sources))


def with_transpose(graph: Graph) -> Graph:
    if graph.t_rowptr.numel() > 0:
        return graph
    t_rowptr, t_col, t_position = ops.transpose_csr(graph.rowptr, graph.col, graph.sources, True)
    return Graph(
        graph.rowptr,
        graph.col,
        graph.edge_id,
        graph.value,
        t_rowptr,
        t_col,
        t_position,
        graph.sources,
    )


def _prepared(graph: Graph) -> Graph:
    """On a GPU, with all that the kernels would otherwise find out at each call."""
    parts = both_with_tasks(graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.num_sources)
    return Graph._make((*parts[:2], *graph[2:4], *parts[2:], *graph[6:]))


def is_matrix(graph: Graph) -> bool:
    """Whether it was made from ``adj_t``, whose rules for weights and loops differ."""
    return is_present(graph.value)


def original_form(graph: GraphLike) -> Tensor:
    """The ``edge_index`` or ``adj_t`` that a Graph was made from."""
    if isinstance(graph, Tensor):
        return graph
    made = Graph(*graph)
    if is_matrix(made):
        size = [made.rowptr.size(0) - 1, made.sources.size(0)]
        return torch.sparse_csr_tensor(
            made.rowptr,
            made.col,
            made.value,
            size,
            dtype=made.value.dtype,
            device=made.value.device,
        )
    if not torch.jit.is_scripting():
        if is_plain_call() and made.rowptr.is_cpu and int(made.rowptr[-1]) != made.col.size(0):
            raise ValueError("the Graph's rowptr does not fit its edges. Graphs cannot be collated")
    target = torch.repeat_interleave(made.rowptr.diff().long(), output_size=made.col.size(0))
    by_target = torch.stack([made.col.long(), target])
    return by_target.index_copy(1, made.edge_id.long(), by_target)


def as_graph(
    graph: GraphLike,
    sources: int,
    targets: Optional[int] = None,
    weighted: bool = False,
    reverse: bool = False,
) -> Graph:
    """Any accepted form as a Graph with these node counts.

    Where neither the graph nor ``targets`` gives a count, there are as many targets as sources.
    ``weighted`` keeps what :func:`edge_weights` needs; ``reverse`` sends messages against the edges.
    """
    if not torch.jit.is_scripting():
        require_graph_like(graph)
    if isinstance(graph, Tensor):
        if graph.layout == torch.strided:
            if not torch.jit.is_scripting():
                targets = target_count(graph, sources, targets, reverse)
                graph = plain_tensor(graph)
            return _from_edge_index(
                graph, sources, sources if targets is None else targets, reverse, weighted
            )
        made = _from_adj_t(graph)
    else:
        made = Graph(*graph)

    if reverse:
        if is_matrix(made):
            raise ValueError(
                "flow='target_to_source' is invalid for a sparse adj_t; pass its transpose"
            )
        made = _from_edge_index(
            original_form(made), made.rowptr.size(0) - 1, made.sources.size(0), True, weighted
        )
    _require_count("source", made.sources.size(0), sources)
    _require_count("target", made.rowptr.size(0) - 1, targets)
    return made


def target_count(edge_index: Tensor, sources: int, targets: Optional[int], reverse: bool) -> int:
    """The count that is given, or else the one that it carries, or else that of the sources."""
    if targets is not None:
        return targets
    stated_sources, stated_targets = stated_size(edge_index)[:: -1 if reverse else 1]
    _require_count("source", stated_sources, sources)
    return sources if stated_targets is None else stated_targets


def _require_count(side: str, in_graph: Optional[int], in_features: Optional[int]) -> None:
    if differs(in_graph, in_features, "the graph and x have different node counts"):
        raise ValueError(
            f"the graph has {in_graph} {side} nodes, but x and size give {in_features}"
        )


def in_csr_order(graph: Graph, by_edge: Tensor, name: str = "the edge data") -> Tensor:
    """Rows that are given in the edges' order. It is the same tensor if the two orders are one."""
    edges = graph.col.size(0)
    if differs(by_edge.size(0), edges, name + " must have one entry per edge"):
        raise RuntimeError(f"{name} has shape {list(by_edge.shape)}, but there are {edges} edges")
    return by_edge.index_select(0, graph.edge_id) if is_present(graph.edge_id) else by_edge


def edge_weights(graph: Graph, edge_weight: Optional[Tensor]) -> Optional[Tensor]:
    """The weights in CSR order: a matrix's own values, or ``edge_weight``, given in the edges' order."""
    if is_matrix(graph):
        if edge_weight is not None:
            raise ValueError(
                "edge_weight cannot be given beside a sparse adj_t, whose values are the weights"
            )
        weights = graph.value
    elif edge_weight is None:
        return None
    else:
        weights = in_csr_order(graph, edge_weight.flatten(), "edge_weight")
    return weights if weights.is_floating_point() else weights.double()
