from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.typing import OptTensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate, network, running
from frontgi_torch.functional import Dense, attention, messaging
from frontgi_torch.graph import Graph, in_csr_order
from frontgi_torch.nn import aggregators
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops import Message, standard


def _run(part: Any, x: Tensor) -> Tensor:
    return running.run(network.steps_of(part, ""), x)


class PNAConv(DropIn, pyg.PNAConv):
    """:class:`torch_geometric.nn.PNAConv`, with all its aggregators in one pass over the edges.

    Each tower's first linear layer is taken apart, so that its parts for the two ends run per node.
    A scripted layer runs PyG's code.
    """

    # propagate_type: (x: Tensor, edge_attr: OptTensor)
    _reductions = ()
    _usual_node_dim = 0
    _needs_positions = True
    _takes_only_edge_lists = True

    def _why_not_aggregator(self) -> str:
        return aggregators.why_not_statistics(self.aggr_module)

    def _why_not_layer(self) -> str:
        for tower in self.pre_nns:
            if why := gate.why_not_module(tower, nn.Sequential) or gate.why_not_linear(tower[0]):
                return f"a tower of its pre_nns, or its first layer, {why}"
        return super()._why_not_layer()

    def forward(self, x: Tensor, edge_index: Adjacency, edge_attr: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting():
            if not self._hands_over(x, edge_index):  # only then may its weights be read
                why = self._why_not_call(edge_attr)
                if not (why and self._decide(why)):
                    return self._on_kernels(x, edge_index, edge_attr)
        return self._peer_forward(x, pyg_form(edge_index), edge_attr)

    def _why_not_call(self, edge_attr: Any) -> str:
        parts = 2 if edge_attr is None else 3
        if any(tower[0].weight.shape != (self.F_in, parts * self.F_in) for tower in self.pre_nns):
            return "its pre_nns do not fit its input"
        return ""

    def _on_kernels(self, x: Tensor, edge_index: Any, edge_attr: OptTensor) -> Tensor:
        graph = self._graph(edge_index, x.size(0), x.size(0), edge_attr is not None)
        own = standard.split_columns(x, x.size(1) // self.F_in).expand(-1, self.towers, -1)
        names = aggregators.statistics_of(self.aggr_module)
        outs = self._statistics(x, graph, edge_attr, names)
        shaped = [standard.split_columns(out, self.towers) for out in outs]
        out = torch.cat([own, aggregators.combined(self.aggr_module, shaped, graph.rowptr)], -1)
        towers = [_run(*tower) for tower in zip(self.post_nns, out.unbind(1), strict=True)]
        return _run(self.lin, towers[0] if self.towers == 1 else torch.cat(towers, 1))

    def _statistics(
        self, x: Tensor, graph: Graph, edge_attr: OptTensor, names: list[str]
    ) -> list[Tensor]:
        """With the towers side by side."""
        firsts = [tower[0] for tower in self.pre_nns]
        weights = [*zip(*(first.weight.split(self.F_in, 1) for first in firsts), strict=True)]
        bias = torch.cat(
            [f.weight.new_zeros(self.F_in) if f.bias is None else f.bias for f in firsts]
        )

        def per_node(matrices: Any, bias: OptTensor) -> Tensor:
            if self.divide_input:  # the older ONNX exporter has no block_diag
                ends = [
                    (at * self.F_in, (self.towers - 1 - at) * self.F_in)
                    for at in range(self.towers)
                ]
                matrices = [*map(torch.nn.functional.pad, matrices, ends)]
            return functional.linear(x, Dense(torch.cat(matrices), bias), spare_x=True)

        at_target, at_source = per_node(weights[0], bias), per_node(weights[1], None)
        edges, by_edge = messaging.structure_of(graph), None
        if edge_attr is not None:
            encoded = _run(self.edge_encoder, edge_attr).view(-1, self.F_in)
            by_edge = functional.linear(encoded, Dense(torch.cat(weights[2])))
        if all(len(tower) == 1 for tower in self.pre_nns):
            message = Message(by_edge, None if by_edge is None else messaging.given_order(graph))
            return messaging.reduced(at_source, edges, message, names, at_target)

        # The rest of each tower needs a row for each edge.
        source, target = standard.ends(graph.rowptr, graph.col)
        sent = functional.gather(at_source, source) + functional.gather(at_target, target)
        sent = sent if by_edge is None else sent + in_csr_order(graph, by_edge)
        # A tower may change its part in place.
        parts = zip(self.pre_nns, map(torch.clone, sent.chunk(self.towers, 1)), strict=True)
        sent = torch.cat([_run(tower[1:], part) for tower, part in parts], 1)
        return messaging.reduced(sent, attention.from_own_rows(edges), Message(), names)
