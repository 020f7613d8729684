"""Fast, exact graph neural network layers for PyTorch. Importing this loads neither PyG nor DGL."""

from frontgi_torch import functional
from frontgi_torch.conversion import conversion_report, convert
from frontgi_torch.functional import aggregate
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.neighbours import knn, knn_graph, radius, radius_graph
from frontgi_torch.ops import select_knn

__version__ = "0.1.0"
__all__ = [
    "Graph",
    "GraphLike",
    "aggregate",
    "conversion_report",
    "convert",
    "functional",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
    "select_knn",
]
