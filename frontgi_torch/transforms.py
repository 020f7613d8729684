"""Drop-in replacements for transforms of ``torch_geometric.transforms``."""

from torch import Tensor
from torch_geometric import transforms
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from frontgi_torch.points.neighbours import knn_graph, radius_graph

__all__ = ["KNNGraph", "RadiusGraph"]


def _positions(data: Data) -> Tensor:
    if data.pos is None:
        raise ValueError("data.pos is missing: the graph is built from it")
    return data.pos


class KNNGraph(transforms.KNNGraph):
    """Sets ``edge_index`` to the kNN graph of ``pos``, and clears ``edge_attr``."""

    def forward(self, data: Data) -> Data:
        edge_index = knn_graph(
            _positions(data), self.k, data.batch, self.loop, self.flow, self.cosine
        )
        if self.force_undirected:
            edge_index = to_undirected(edge_index, num_nodes=data.num_nodes)
        data.edge_index, data.edge_attr = edge_index, None
        return data


class RadiusGraph(transforms.RadiusGraph):
    """Sets ``edge_index`` to the radius graph of ``pos``, and clears ``edge_attr``."""

    keep = "nearest"  # of one that was pickled by 0.1.0

    def __init__(
        self,
        r: float,
        loop: bool = False,
        max_num_neighbors: int = 32,
        flow: str = "source_to_target",
        num_workers: int = 1,
        keep: str = "lowest",
    ) -> None:
        super().__init__(r, loop, max_num_neighbors, flow, num_workers)
        self.keep = keep

    def forward(self, data: Data) -> Data:
        data.edge_index = radius_graph(
            _positions(data),
            self.r,
            data.batch,
            self.loop,
            self.max_num_neighbors,
            self.flow,
            keep=self.keep,
        )
        data.edge_attr = None
        return data
