"""The modules with which PyG's molecular models find their graphs."""

from typing import ClassVar, Tuple

import torch
from torch import Tensor
from torch_geometric.nn.models import schnet, visnet

from frontgi_torch.drop_ins.layer import Layer
from frontgi_torch.points.neighbours import radius_graph


class Searching(Layer):
    _library = "PyG"
    _functions: ClassVar[tuple[str, ...]] = ("radius_graph",)

    def _is_patched(self) -> bool:
        return self._why_not_layer() != "" and self._decide("")


class RadiusInteractionGraph(Searching, schnet.RadiusInteractionGraph):
    """SchNet's graph and its edges' lengths, from the exact search."""

    def forward(self, pos: Tensor, batch: Tensor) -> Tuple[Tensor, Tensor]:
        if not torch.jit.is_scripting():
            if self._is_patched():
                return self._peer.forward(self._itself(), pos, batch)
        edge_index = radius_graph(pos, float(self.cutoff), batch, False, self.max_num_neighbors)
        return edge_index, torch.linalg.vector_norm(pos[edge_index[0]] - pos[edge_index[1]], dim=-1)


class Distance(Searching, visnet.Distance):
    """ViSNet's graph, and its edges' lengths and vectors, from the exact search."""

    def forward(self, pos: Tensor, batch: Tensor) -> Tuple[Tensor, Tensor, Tensor]:
        if not torch.jit.is_scripting():
            if self._is_patched():
                return self._peer.forward(self._itself(), pos, batch)
        loops = self.add_self_loops
        edge_index = radius_graph(pos, float(self.cutoff), batch, loops, self.max_num_neighbors)
        vectors, is_loop = pos[edge_index[0]] - pos[edge_index[1]], edge_index[0] == edge_index[1]
        # The length of a loop has no derivative.
        lengths = torch.linalg.vector_norm(vectors.masked_fill(is_loop.unsqueeze(1), 1), dim=-1)
        return edge_index, lengths.masked_fill(is_loop, 0), vectors
