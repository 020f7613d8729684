"""Typed wrappers of the native operators. Importing this registers their fakes and derivatives."""

from frontgi_torch.ops import flops  # noqa: F401
from frontgi_torch.ops.activations import ACTIVATIONS
from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.aggregate_update import aggregate_update
from frontgi_torch.ops.build_csr import build_csr, transpose_csr
from frontgi_torch.ops.edge_scores import edge_scores
from frontgi_torch.ops.edge_softmax import edge_softmax
from frontgi_torch.ops.edges import Edges, adjoint, is_linear
from frontgi_torch.ops.epilogue import Norm, epilogue
from frontgi_torch.ops.gcn_norm import gcn_norm
from frontgi_torch.ops.gravnet_reduce import gravnet_reduce
from frontgi_torch.ops.head_sum import head_sum
from frontgi_torch.ops.neighbour_edges import neighbour_edges
from frontgi_torch.ops.points import claim_balls, farthest_points, periodic_edges
from frontgi_torch.ops.reduce_messages import Message, reduce_messages
from frontgi_torch.ops.repulsion import repulsion
from frontgi_torch.ops.select_knn import select_knn
from frontgi_torch.ops.update import Dense, update

__all__ = [
    "ACTIVATIONS",
    "Dense",
    "Edges",
    "Message",
    "Norm",
    "adjoint",
    "aggregate",
    "aggregate_update",
    "build_csr",
    "claim_balls",
    "edge_scores",
    "edge_softmax",
    "epilogue",
    "farthest_points",
    "gcn_norm",
    "gravnet_reduce",
    "head_sum",
    "is_linear",
    "neighbour_edges",
    "periodic_edges",
    "reduce_messages",
    "repulsion",
    "select_knn",
    "transpose_csr",
    "update",
]
