"""Fast graph neural network layers and exact neighbour searches for PyTorch.

Call ``convert(model)`` on a PyG or DGL model, or import layers from ``frontgi_torch.nn`` or
``frontgi_torch.dgl`` in place of PyG's or DGL's. Importing this package loads neither of those.
"""

from frontgi_torch import functional, moved  # noqa: F401
from frontgi_torch.capture import conversion_report, convert
from frontgi_torch.functional import aggregate
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.graph.traversal import ConvergenceError, bfs, pagerank
from frontgi_torch.inference import infer
from frontgi_torch.ops import select_knn
from frontgi_torch.patching import patch
from frontgi_torch.planning import Machine, calibrate, explain, explain_bfs, explain_pagerank
from frontgi_torch.points.clouds import fps, knn_interpolate, nearest
from frontgi_torch.points.condensation import CondensationLoss, condensation_loss, condense
from frontgi_torch.points.neighbours import knn, knn_graph, radius, radius_graph
from frontgi_torch.points.periodic import periodic_radius_graph

__version__ = "0.3.0"
__all__ = [
    "CondensationLoss",
    "ConvergenceError",
    "Graph",
    "GraphLike",
    "Machine",
    "aggregate",
    "bfs",
    "calibrate",
    "condensation_loss",
    "condense",
    "conversion_report",
    "convert",
    "explain",
    "explain_bfs",
    "explain_pagerank",
    "fps",
    "functional",
    "infer",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "nearest",
    "pagerank",
    "patch",
    "periodic_radius_graph",
    "radius",
    "radius_graph",
    "select_knn",
]
