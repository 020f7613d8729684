from typing import Any, Tuple, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from frontgi_torch import functional, relations
from frontgi_torch.functional import Dense
from frontgi_torch.fusion import gate
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.drop_in import DropIn


class RGCNConv(DropIn, pyg.RGCNConv):
    """:class:`torch_geometric.nn.RGCNConv`, whose time and memory follow the edges.

    Its sizes depend on the edges' types, so a traced or compiled layer runs PyG's code.
    """

    # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
    _functions = ("masked_edge_index",)
    _weights = {"bias": ("out_channels",)}
    _takes_pairs = True
    _usual_node_dim = 0

    def forward(
        self,
        x: Union[OptTensor, Tuple[OptTensor, Tensor]],
        edge_index: Adjacency,
        edge_type: OptTensor = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
                source, root = x if isinstance(x, tuple) else (x, x)
                if source is None:
                    source = torch.arange(self.in_channels_l, device=self.weight.device)
                root = source if root is None else root
                if not self._decide(self._why_not_call(source, root, edge_index, edge_type)):
                    return self._on_kernels(source, root, edge_index, edge_type)
        return self._peer_forward(x, pyg_form(edge_index), edge_type)

    def _why_not_layer(self) -> str:
        if why := super()._why_not_layer():
            return why
        for name in ("weight", "comp", "root"):
            if getattr(self, name) is not None and (
                why := gate.why_not_tensor(getattr(self, name))
            ):
                return f"its {name} {why}"
        return "" if self.flow == "source_to_target" else "its flow is reversed"

    def _why_not_call(self, x: Tensor, root: Tensor, graph: Any, edge_type: Any) -> str:
        if why := self._why_not_graph(graph):
            return why
        if arguments.has_values(graph) or not relations.are_types(edge_type, self.num_relations):
            return "edge_type is not a known relation for each edge of an edge_index"
        if x.is_floating_point():
            return self._why_not_features((x, root), None) or (
                "" if x.dim() == 2 else "x is not a matrix"
            )
        are_ids = x.dim() == 1 and not root.is_floating_point() and self.num_blocks is None
        return (
            ""
            if are_ids and relations.are_types(x, self.in_channels_l)
            else "x is not a vector of ids"
        )

    def _on_kernels(self, x: Tensor, root: Tensor, edge_index: Any, edge_type: Any) -> Tensor:
        graph = self._graph(edge_index, len(x), len(root), True)
        pairs = relations.pairs_of(graph, edge_type, self.num_relations, self._reduce, None)
        shares = None if self.num_bases is None else self.comp
        if not x.is_floating_point():
            out = relations.looked_up(x, graph, pairs, self.weight, shares)
            out = out if self.root is None else out + self.root[root]
        else:
            out = relations.multiplied(x, graph, pairs, relations.mixed(self.weight, shares))
            out = out if self.root is None else out + functional.linear(root, Dense(self.root.t()))
        out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))  # PyG adds to zeros
        return out if self.bias is None else out + self.bias
