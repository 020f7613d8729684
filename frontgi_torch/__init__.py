"""Fast graph neural network layers and exact neighbour searches for PyTorch.

Call ``convert(model)`` on a PyG or DGL model, or import layers from ``frontgi_torch.nn`` or
``frontgi_torch.dgl`` in place of PyG's or DGL's. Importing this package loads neither of those.
"""

from frontgi_torch import functional
from frontgi_torch.clouds import fps, knn_interpolate, nearest
from frontgi_torch.condensation import CondensationLoss, condensation_loss, condense
from frontgi_torch.conversion import conversion_report, convert
from frontgi_torch.functional import aggregate
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.inference import infer
from frontgi_torch.neighbours import knn, knn_graph, radius, radius_graph
from frontgi_torch.ops import select_knn
from frontgi_torch.patching import patch
from frontgi_torch.periodic import periodic_radius_graph
from frontgi_torch.planning import Machine, calibrate, explain, explain_bfs, explain_pagerank
from frontgi_torch.traversal import ConvergenceError, bfs, pagerank

__version__ = "0.2.0"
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
