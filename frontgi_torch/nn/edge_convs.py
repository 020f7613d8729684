"""PyG's layers whose messages have a vector from each edge."""

import math
from typing import Any, Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.models import schnet
from torch_geometric.typing import OptTensor, Size

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate, running
from frontgi_torch.functional import Dense, messaging
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph import in_csr_order
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, Features, pyg_form, tensor_form
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.nn.peer_forward import PeerForward
from frontgi_torch.ops import Message
from frontgi_torch.ops.core import tracing  # PyG's generated code has an is_compiling of its own
from frontgi_torch.ops.spared import spared


def _is_a_row_per_edge(edge_attr: Optional[Tensor], x: Tensor, graph: Adjacency) -> bool:
    """Whether it has a row for each edge. PyG broadcasts, looks up or refuses anything else."""
    if edge_attr is None or x.dim() != 2 or edge_attr.dim() != 2:
        return False
    if not torch.jit.is_scripting():
        if gate.why_not_tensor(edge_attr):
            return False
        if torch.jit.is_tracing() or tracing.is_compiling():
            return True
    return not arguments.is_broadcast(edge_attr, graph)


class GINEConv(DropIn, pyg.GINEConv):
    """:class:`torch_geometric.nn.GINEConv`, which stores no message."""

    # propagate_type: (x: OptPairTensor, edge_attr: OptTensor)
    _weights = {"eps": (1,)}
    _linears = {"lin": True}
    _takes_pairs = _compiles_whole = True
    _needs_positions = True

    def _network_parts(self) -> dict[str, Any]:
        return {"nn": self.nn}

    def forward(
        self, x: Features, edge_index: Adjacency, edge_attr: OptTensor = None, size: Size = None
    ) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, self.eps) or not _is_a_row_per_edge(
                edge_attr, arguments.split_pair(x)[0], edge_index
            ):
                return self._peer_forward(x, pyg_form(edge_index), edge_attr, size)

        assert edge_attr is not None
        source, root = arguments.split_pair(x)
        targets = arguments.count_targets(arguments.native_form(edge_index), source, root, size)
        graph = self._graph(edge_index, source.size(0), targets, True)
        dense: Optional[Dense] = None
        if self.lin is not None:
            if self._fuses_linears:
                dense = Dense(self.lin.weight, self.lin.bias)
            else:
                edge_attr = self.lin(edge_attr)
        elif edge_attr.size(1) != source.size(1):
            raise ValueError("edge_attr and x differ in their channels; set edge_dim")
        out = messaging.gine(source, graph, edge_attr, dense, self._reduce)
        out = out if root is None else torch.addcmul(out, 1 + self.eps, root)
        return self.nn(out) if torch.jit.is_scripting() else running.run(self._steps_for(out), out)


class CFConv(DropIn, schnet.CFConv):
    """SchNet's continuous-filter convolution, which stores its filters and no message."""

    # propagate_type: (x: Tensor, W: Tensor)
    _linears = {"lin1": True, "lin2": True}
    _needs_positions = True
    _peer_forward = PeerForward(Tensor)

    def _network_parts(self) -> dict[str, Any]:
        return {"nn": self.nn}

    @property
    def _scripts_peer(self) -> bool:
        """PyG's own cannot be scripted, so it is left out unless it is needed."""
        return not self._scripts_kernels

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor, edge_attr: Tensor
    ) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight) or not _is_a_row_per_edge(
                edge_attr, x, edge_index
            ):
                return self._peer_forward(x, tensor_form(edge_index), edge_weight, edge_attr)

        graph = self._graph(edge_index, x.size(0), None, True)
        cutoff = (0.5 * (torch.cos(edge_weight * math.pi / self.cutoff) + 1.0)).flatten()
        filters = (
            self.nn(edge_attr)
            if torch.jit.is_scripting()
            else running.run(self._steps(), edge_attr)
        )
        scale: Optional[Tensor] = None
        if cutoff.requires_grad:  # as for forces
            filters = filters * cutoff.unsqueeze(1)
        else:
            filters = spared(filters) if filters is edge_attr else filters
            scale = in_csr_order(graph, cutoff)
        if self._fuses_linears:
            x = functional.linear(x, Dense(self.lin1.weight, self.lin1.bias))
        else:
            x = self.lin1(x)
        x = promoted(x, filters)
        message = Message(
            filters.to(x.dtype), messaging.given_order(graph), True, None, None, "none", 0.0, scale
        )
        x = messaging.reduced(x, messaging.structure_of(graph), message, [self._reduce])[0]
        if self._fuses_linears:
            return functional.linear(x, Dense(self.lin2.weight, self.lin2.bias))
        else:
            return self.lin2(x)
