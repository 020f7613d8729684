"""What PyG's attention layers share: their loops, edge features, dropout and returned weights."""

from typing import Any, Optional, Tuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import aggr
from torch_geometric.utils import scatter

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Edges
from frontgi_torch.functional import attention as maths
from frontgi_torch.functional.attention import Attention, Dropout, Shown
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph import Graph, coalesced, in_csr_order, is_matrix
from frontgi_torch.graph.checks import differs, is_present
from frontgi_torch.graph.matrices import is_canonical
from frontgi_torch.nn import arguments, pyg_internals, sparse_tensors
from frontgi_torch.nn.aggregators import why_not_aggregator
from frontgi_torch.nn.arguments import Adjacency
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.spared import spared

#: The edges that were attended over, and a weight for each edge and head.
Weights = Tuple[Tensor, Tensor]


class Attending(DropIn):
    _stages = (*pyg_internals.STAGES, "edge_updater", "edge_update")
    _takes_pairs = True
    _reductions = ()
    _usual_node_dim = 0
    _needs_positions = True

    @property
    def _multiplies_by_adj_t(self) -> bool:
        """Attention takes only a matrix's edges, and not its values."""
        return True

    @property
    def _adds_loops(self) -> bool:
        return getattr(self, "add_self_loops", False)

    @property
    def _sends_each_entry(self) -> bool:  # type: ignore[override]
        return not self._adds_loops

    @property
    def _outputs(self) -> int:
        return self.out_channels * (self.heads if self.concat else 1)

    def _why_not_aggregator(self) -> str:
        return why_not_aggregator(self.aggr_module, aggr.SumAggregation)

    def _why_not_layer(self) -> str:
        if name := gate.replaced_in(F, ("leaky_relu", "dropout")):
            return f"torch.nn.functional.{name} is replaced"
        if self.flow != "source_to_target":
            return "its flow is reversed"
        if self.lin_edge is not None and (why := gate.why_not_linear(self.lin_edge, False)):
            return f"its lin_edge {why}"
        return super()._why_not_layer()

    def _why_not_sparse_tensor(self, adj_t: Any, factor: Optional[Tensor]) -> str:
        if adj_t.has_value() or self.lin_edge is not None:
            return "the values of its SparseTensor are edge features"
        rowptr, col, _ = adj_t.csr()
        is_merged = self._adds_loops and not is_canonical(rowptr, col, adj_t.sparse_size(1))
        return "its SparseTensor repeats an entry" if is_merged else ""

    def _read_sparse_tensor(self, adj_t: Any) -> Graph:
        return sparse_tensors.as_matrix(adj_t)

    def _hands_call_over(self, x: Any, graph: Any, edge_attr: Any, returns: Any) -> bool:
        """Starts an eager call."""
        why = self._why_not_graph(graph) or self._why_not_features(x, None)
        if not why and arguments.has_values(graph) and (edge_attr is not None or returns):
            why = "adj_t comes with edge_attr, or the weights are to be returned for it"
        if (
            not why
            and isinstance(graph, EdgeIndex)
            and (returns or arguments.split_pair(x)[1] is None)
        ):
            why = "PyG's loops would change the EdgeIndex that gives the sizes, or is returned"
        if not why and edge_attr is not None:
            why = self._why_not_edge_attr(edge_attr, graph)
        return self._decide(why)

    def _why_not_edge_attr(self, edge_attr: Any, graph: Any) -> str:
        if why := gate.why_not_tensor(edge_attr):
            return f"edge_attr {why}"
        if not torch.jit.is_tracing() and arguments.is_broadcast(edge_attr, graph):
            return "edge_attr has one row, which PyG would broadcast"
        if self.lin_edge is None:
            return "it has no edge_dim for the edge_attr"
        if gate.why_not_linear(self.lin_edge):
            return ""  # the layer has the reason, and reading a parametrised weight may change it
        autocast = torch.is_autocast_enabled(edge_attr.device.type)
        fits = edge_attr.dim() <= 2 and (edge_attr.dtype == self.lin_edge.weight.dtype or autocast)
        return "" if fits else "edge_attr does not fit lin_edge"

    def _graph_for(
        self, edge_index: Adjacency, x: Tensor, targets: Optional[int], needs_order: bool
    ) -> Graph:
        needs_order = needs_order or (self.training and self.dropout != 0)
        graph = self._graph(edge_index, x.size(0), targets, needs_order)
        return coalesced(graph) if self._adds_loops else graph

    def _in_csr_order(self, graph: Graph, edge_attr: Tensor) -> Tensor:
        rows = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        rows = in_csr_order(graph, rows, "edge_attr")
        return rows if is_present(graph.edge_id) else spared(rows)

    def _with_edges(self, attention: Attention, by_slot: Tensor) -> Attention:
        depth = self.lin_edge.weight.size(1)
        if differs(by_slot.size(1), depth, "edge_attr must have edge_dim columns"):
            raise RuntimeError(f"edge_attr has {by_slot.size(1)} columns, but edge_dim is {depth}")
        kind, heads, loops, slope, vectors = attention[:5]
        return Attention(kind, heads, loops, slope, vectors, by_slot, spared(self.lin_edge.weight))

    def _attend(
        self,
        attention: Attention,
        graph: Graph,
        query: Optional[Tensor],
        key: Tensor,
        value: Tensor,
        bias: Optional[Tensor],
        like: Tensor,
        returns: bool,
    ) -> Tuple[Tensor, Weights]:
        """The layer's heads, joined and with the bias, in the dtype that ``like`` promotes them to.

        If it ``returns`` them, also the slots in PyG's order, and their weights.
        """
        edges = Edges(graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position)
        dropout: Optional[Dropout] = None
        shown: Optional[Shown] = None
        order = graph.edge_id
        if returns:
            loops = maths.loop_count(graph) if attention.loops else None
            order = maths.slots_in_order(edges, graph.edge_id, loops)
            shown = Shown(order, promoted(value.new_empty(0), like))
        if self.training and self.dropout != 0:
            kind = promoted(value.new_empty(0), like)
            dropout = Dropout(float(self.dropout), graph.edge_id, is_matrix(graph), kind)
        joins = self.concat or self.heads == 1
        out, weights = maths.attend(
            attention, edges, query, key, value, bias if joins else None, None, dropout, shown
        )
        if not joins:
            out = out.view(out.size(0), self.heads, self.out_channels).mean(1)
            out = out if bias is None else out + bias
        return promoted(promoted(out, like), bias), (order, weights)

    def _as_returned(
        self, edge_index: Adjacency, graph: Graph, adds_loops: bool, by_slot: Weights
    ) -> Weights:
        given, (order, weights) = arguments.tensor_form(edge_index), by_slot
        if is_matrix(graph):
            assert not adds_loops, "a scripted layer that adds loops returns no weights for adj_t"
        elif adds_loops:
            edges = Edges(graph.rowptr, graph.col)
            given = maths.slot_ends(edges, maths.loop_count(graph)).index_select(1, order)
        return given, weights


class AddingLoops(Attending):
    """GAT and GATv2. PyG's own cannot be scripted, so a scripted one has nothing to hand over to."""

    _functions = ("softmax", "add_self_loops", "remove_self_loops")

    def __prepare_scriptable__(self) -> "AddingLoops":
        if why := self._why_not_layer() or ("its node_dim is changed" if self.node_dim else ""):
            raise RuntimeError(
                f"{type(self).__name__} needs PyG's code, which cannot be scripted: {why}"
            )
        return self

    def _by_slot(self, graph: Graph, edge_attr: Tensor) -> Tensor:
        """Added loops get their ``fill_value``."""
        rows = self._in_csr_order(graph, edge_attr)
        if not self.add_self_loops:
            return rows
        loops, targets = maths.loop_count(graph), graph.rowptr.size(0) - 1
        edges = Edges(graph.rowptr, graph.col)
        source, target = maths.slot_ends(edges, 0).unbind()
        is_loop = (source == target).unsqueeze(1)  # a stored loop counts for nothing
        rows, fill = rows.masked_fill(is_loop, 0), self.fill_value
        if isinstance(fill, str):
            if fill in ["add", "sum", "mean"]:
                # The last column counts the edges.
                own = maths.from_own_rows(edges)
                counted = torch.cat([rows.to(real_dtype(rows.dtype)), ~is_loop], 1)
                sums = functional.propagate(counted, own)[:loops]
                filled = (
                    sums[:, :-1] / sums[:, -1:].clamp(min=1) if fill == "mean" else sums[:, :-1]
                )
            else:
                index = target.masked_fill(is_loop[:, 0], targets)
                filled = scatter(rows, index, 0, targets + 1, fill)[:loops]
        elif isinstance(fill, Tensor):
            by_node = fill.unsqueeze(1) if edge_attr.dim() == 1 and fill.dim() == 1 else fill
            filled = by_node.to(rows).expand(loops, rows.size(1))
        else:
            filled = rows.new_full((loops, rows.size(1)), 1 if fill is None else fill)
        return torch.cat([rows, filled.to(rows.dtype)])
