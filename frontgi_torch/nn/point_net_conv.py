from typing import Any, Optional, Tuple, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from frontgi_torch import functional
from frontgi_torch.drop_ins import edge_networks, gate, network, running
from frontgi_torch.drop_ins.edge_networks import Ends
from frontgi_torch.functional import Dense
from frontgi_torch.graph import plain_tensor
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, BothFeatures
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops import standard
from frontgi_torch.ops.spared import without_unread


class PointNetConv(DropIn, pyg.PointNetConv):
    """:class:`torch_geometric.nn.PointNetConv`, whose first linear layer takes ``x`` per node.

    A scripted layer runs PyG's code.
    """

    # propagate_type: (x: PairOptTensor, pos: PairTensor)
    _takes_pairs = True
    _takes_only_edge_lists = True
    _functions = ("add_self_loops", "remove_self_loops")

    def _network_parts(self) -> dict[str, Any]:
        return {"local_nn": self.local_nn}

    def _can_be_captured(self) -> bool:
        return not edge_networks.keeps_statistics(self._read_network())

    def forward(
        self,
        x: Union[Optional[Tensor], Tuple[Optional[Tensor], Optional[Tensor]]],
        pos: BothFeatures,
        edge_index: Adjacency,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if not self._hands_over(pos, edge_index):
                features, of_targets = x if isinstance(x, tuple) else (x, None)
                source, target = (pos, pos) if isinstance(pos, Tensor) else pos
                fits = target is not None and _fits(features, source) and _fits(of_targets, target)
                if not self._decide("" if fits else "x and pos differ in kind or in their rows"):
                    edges = plain_tensor(arguments.tensor_form(edge_index))
                    out = self._reduced(features, source, target, edges)
                    return running.run(network.steps_of(self.global_nn, "global_nn"), out)
        return self._peer_forward(x, pos, arguments.pyg_form(edge_index))

    def _reduced(
        self, x: Optional[Tensor], source: Tensor, target: Tensor, edge_index: Tensor
    ) -> Tensor:
        if self.add_self_loops:
            nodes = standard.at_most(source.size(0), target.size(0))
            edge_index = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=nodes)[0]
        steps, width = running.active(self._steps()), 0 if x is None else x.size(1)
        first = edge_networks.first_linear(steps, source, width + source.size(1))
        sent = None
        if first is not None:
            graph = self._graph(edge_index, source.size(0), target.size(0), False)
            of_x, of_offset = first.weight[:, :width], first.weight[:, width:]
            if x is not None:
                sent = functional.linear(without_unread(x, edge_index[0]), Dense(of_x))
            whole, steps, dense = steps, steps[1:], Dense(of_offset, first.bias)
            if edge_networks.collapses(
                steps, source, edge_index.size(1), self._reduce, len(of_offset)
            ):
                wide = of_offset.double()
                at_source = edge_networks.in_float64(source, edge_index[0], wide)
                at_target = edge_networks.in_float64(target, edge_index[1], wide)
                ends = Ends(
                    at_source if sent is None else at_source + sent,
                    -at_target if first.bias is None else first.bias - at_target,
                )
                dtype = edge_networks.product_dtype(source)
                return edge_networks.per_node(steps, ends, graph, self._reduce, dtype)

        rows = functional.gather(source, edge_index[0]) - functional.gather(target, edge_index[1])
        if first is None:
            rows = rows if x is None else torch.cat([functional.gather(x, edge_index[0]), rows], 1)
        elif sent is None:
            steps = whole
        else:
            rows = functional.gather(sent, edge_index[0], functional.linear(rows, dense))
        return functional.scatter(running.run(steps, rows), edge_index[1], target, self._reduce)


def _fits(x: Any, pos: Tensor) -> bool:
    """Whether the kernels take these inputs. PyG promotes or refuses any others."""
    if x is None:
        return True
    casts = torch.is_autocast_enabled(pos.device.type)
    return (
        not gate.why_not_tensor(x)
        and (x.dtype == pos.dtype or casts)
        and x.dim() == 2
        and x.size(0) == pos.size(0)
    )
