from typing import Any, Tuple, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SPARSE, OptTensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Dense, relations
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops.core import tracing  # PyG's generated code has an is_compiling of its own
from frontgi_torch.ops.core.tracing import is_plain_call

#: The features or ids of all nodes, or of the sources and of the targets. None stands for all ids.
Sides = Union[OptTensor, Tuple[OptTensor, Tensor]]


def _split(x: Sides) -> Tuple[OptTensor, OptTensor]:
    if isinstance(x, Tensor):
        return x, None
    if x is None:
        return None, None
    return x[0], x[1]


class RGCNConv(DropIn, pyg.RGCNConv):
    """:class:`torch_geometric.nn.RGCNConv`, whose time and memory follow the edges.

    A scripted, traced or exported layer takes one relation at a time. A compiled one runs PyG's code.
    """

    # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
    _functions = ("masked_edge_index",)
    _weights = {"bias": ("out_channels",)}
    _takes_pairs = True
    _usual_node_dim = 0

    def __prepare_scriptable__(self) -> "RGCNConv":
        # PyG's code can be scripted once a call of it has set this.
        if getattr(self, "_use_segment_matmul_heuristic_output", None) is None:
            self._use_segment_matmul_heuristic_output = False
        return self

    @property
    def _scripts_peer(self) -> bool:
        return WITH_TORCH_SPARSE or not self._scripts_kernels

    def forward(self, x: Sides, edge_index: Adjacency, edge_type: OptTensor = None) -> Tensor:
        source, root = _split(x)
        if source is None:
            source = torch.arange(self.in_channels_l, device=self.weight.device)
        if root is None:
            root = source
        if not torch.jit.is_scripting():
            is_compiled = tracing.is_compiling() and not torch.compiler.is_exporting()
            if is_compiled or self._decide(self._why_not_call(source, root, edge_index, edge_type)):
                return self._peer_forward(x, pyg_form(edge_index), edge_type)
            if is_plain_call():
                return self._completed(self._by_pairs(source, root, edge_index, edge_type), root)
        elif self._scripts_peer:
            if not self._scripts_kernels or arguments.is_sparse_tensor(edge_index):
                return self._peer_forward(x, pyg_form(edge_index), edge_type)
        assert edge_type is not None, "edge_type must be given"
        edges, weight = (
            arguments.tensor_form(edge_index),
            relations.mixed(self.weight, self._shares()),
        )
        out = relations.one_at_a_time(source, root, edges, edge_type, weight, self._reduce)
        return self._completed(out, root)

    def _can_be_captured(self) -> bool:
        return False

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

    def _shares(self) -> OptTensor:
        return None if self.num_bases is None else self.comp

    def _by_pairs(self, x: Tensor, root: Tensor, edge_index: Any, edge_type: Any) -> Tensor:
        graph = self._graph(edge_index, len(x), len(root), True)
        pairs = relations.pairs_of(graph, edge_type, self.num_relations, self._reduce, None)
        if not x.is_floating_point():
            return relations.looked_up(x, graph, pairs, self.weight, self._shares())
        return relations.multiplied(x, graph, pairs, relations.mixed(self.weight, self._shares()))

    def _completed(self, out: Tensor, root: Tensor) -> Tensor:
        weight, bias = self.root, self.bias
        if weight is not None:
            has_ids = not root.is_floating_point()
            out = out + (weight[root] if has_ids else functional.linear(root, Dense(weight.t())))
        out = promoted(out, torch.zeros(0))  # PyG adds to zeros
        return out if bias is None else out + bias
