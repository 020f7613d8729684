"""Models whose messages have no drop-in, written as the users of their papers write them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import scatter


def normed_network(inputs: int, width: int) -> nn.Module:
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, width), nn.LayerNorm(width))


class MeshBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edges, self.nodes = normed_network(3 * width, width), normed_network(2 * width, width)

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        senders, receivers = edge_index
        update = self.edges(torch.cat([x[senders], x[receivers], e], dim=-1))
        received = scatter(update, receivers, dim=0, dim_size=x.size(0))
        return x + self.nodes(torch.cat([x, received], dim=-1)), e + update


class MeshSimulator(nn.Module):
    """MeshGraphNet (Pfaff and others), with fewer blocks."""

    def __init__(self, inputs: int, outputs: int, width: int = 128, blocks: int = 4) -> None:
        super().__init__()
        self.nodes, self.edges = normed_network(inputs, width), normed_network(3, width)
        self.blocks = nn.ModuleList(MeshBlock(width) for _ in range(blocks))
        self.decoder = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))

    def forward(self, x: Tensor, edge_index: Tensor, offsets: Tensor) -> Tensor:
        x, e = self.nodes(x), self.edges(offsets)
        for block in self.blocks:
            x, e = block(x, edge_index, e)
        return self.decoder(x)


def segment_sum(data: Tensor, segments: Tensor, count: int) -> Tensor:
    result = data.new_full((count, data.size(1)), 0)
    result.scatter_add_(0, segments.unsqueeze(-1).expand(-1, data.size(1)), data)
    return result


class EquivariantLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = nn.Sequential(
            nn.Linear(2 * width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.step = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1, bias=False)
        )
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, h: Tensor, edge_index: Tensor, pos: Tensor) -> tuple[Tensor, Tensor]:
        row, col = edge_index
        difference = pos[row] - pos[col]
        radial = torch.sum(difference**2, 1).unsqueeze(1)
        m = self.message(torch.cat([h[row], h[col], radial], dim=1))
        moves = difference * self.step(m)
        counts = segment_sum(torch.ones_like(moves), row, len(pos)).clamp(min=1)
        pos = pos + segment_sum(moves, row, len(pos)) / counts
        return h + self.update(torch.cat([h, segment_sum(m, row, len(h))], dim=1)), pos


class EGNN(nn.Module):
    """Satorras and others'."""

    def __init__(self, inputs: int, outputs: int, width: int = 64, layers: int = 4) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.layers = nn.ModuleList(EquivariantLayer(width) for _ in range(layers))

    def forward(self, h: Tensor, edge_index: Tensor, pos: Tensor) -> Tensor:
        h = self.first(h)
        for layer in self.layers:
            h, pos = layer(h, edge_index, pos)
        return self.last(h)


class _Gates(nn.Module):
    """The weights of a GatedGCN layer (Bresson and Laurent), and what follows its messages."""

    def __init__(self, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.A, self.B, self.C, self.D, self.E = (nn.Linear(width, width) for _ in range(5))
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def finish(self, x: Tensor, e: Tensor, mean: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        return x + F.relu(self.node_norm(self.A(x) + mean)), e + F.relu(self.edge_norm(gates))


class GatedLayer(_Gates, pyg.MessagePassing):
    """As in GraphGPS."""

    def forward(self, x: Tensor, edge_index: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.propagate(edge_index, Bx=self.B(x), Dx=self.D(x), Ex=self.E(x), Ce=self.C(e))
        gates = self.e
        del self.e
        return self.finish(x, e, mean, gates)

    def message(self, Dx_i: Tensor, Ex_j: Tensor, Ce: Tensor) -> Tensor:
        self.e = Dx_i + Ex_j + Ce
        return torch.sigmoid(self.e)

    def aggregate(self, sigma: Tensor, index: Tensor, Bx_j: Tensor, Bx: Tensor) -> Tensor:
        total = scatter(sigma * Bx_j, index, 0, len(Bx))
        return total / (scatter(sigma, index, 0, len(Bx)) + 1e-6)


class DGLGatedLayer(_Gates):
    """As in Benchmarking GNNs (Dwivedi and others)."""

    def forward(self, x: Tensor, g: Any, e: Tensor) -> tuple[Tensor, Tensor]:
        import dgl.function as fn

        with g.local_scope():
            g.ndata["Bh"], g.ndata["Dh"], g.ndata["Eh"] = self.B(x), self.D(x), self.E(x)
            g.apply_edges(fn.u_add_v("Dh", "Eh", "DEh"))
            g.edata["e"] = g.edata["DEh"] + self.C(e)
            g.edata["sigma"] = torch.sigmoid(g.edata["e"])
            g.update_all(fn.u_mul_e("Bh", "sigma", "m"), fn.sum("m", "total"))
            g.update_all(fn.copy_e("sigma", "m"), fn.sum("m", "weight"))
            return self.finish(x, e, g.ndata["total"] / (g.ndata["weight"] + 1e-6), g.edata["e"])


class GatedGCN(nn.Module):
    def __init__(self, layer: Any, inputs: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.nodes, self.edges = nn.Linear(inputs, width), nn.Linear(8, width)
        self.layers = nn.ModuleList(layer(width) for _ in range(3))
        self.last = nn.Linear(width, outputs)

    def forward(self, x: Tensor, graph: Any, e: Tensor) -> Tensor:
        x, e = self.nodes(x), self.edges(e)
        for layer in self.layers:
            x, e = layer(x, graph, e)
        return self.last(x)


class Residual(nn.Module):
    """Layers of one width, each after a norm and a ReLU, as in DeeperGCN."""

    def __init__(self, conv: Callable[[int], nn.Module], inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, 64), nn.Linear(64, outputs)
        self.convs = nn.ModuleList(conv(64) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(64) for _ in range(3))

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        x = self.first(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + conv(norm(x).relu(), *graph)
        return self.last(x)


class HGT(nn.Module):
    """As in PyG's example."""

    def __init__(self, metadata: Any, inputs: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.first = nn.ModuleDict({kind: nn.Linear(inputs, width) for kind in metadata[0]})
        self.convs = nn.ModuleList(pyg.HGTConv(width, width, metadata, heads=2) for _ in range(2))
        self.last, self.kind = nn.Linear(width, outputs), metadata[0][0]

    def forward(self, x: dict[str, Tensor], edges: dict[Any, Tensor]) -> Tensor:
        x = {kind: self.first[kind](rows).relu_() for kind, rows in x.items()}
        for conv in self.convs:
            x = conv(x, edges)
        return self.last(x[self.kind])


class LinkPredictor(nn.Module):
    """As in PyG's example: a GCN, and a dot product for each pair."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.second = pyg.GCNConv(inputs, 128), pyg.GCNConv(128, 64)

    def forward(self, x: Tensor, edge_index: Tensor, pairs: Tensor) -> Tensor:
        z = self.second(self.first(x, edge_index).relu(), edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=-1)


class LightGCN(nn.Module):
    """As in its authors' code (He and others), with a score for each pair of a batch."""

    def __init__(self, nodes: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(nodes, width)

    def forward(self, pairs: Tensor, adjacency: Tensor) -> Tensor:
        layers = [self.embedding.weight]
        for _ in range(3):
            layers.append(torch.sparse.mm(adjacency, layers[-1]))
        z = torch.stack(layers, dim=1).mean(dim=1)
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=1)
