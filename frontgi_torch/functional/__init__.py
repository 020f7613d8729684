"""Each layer's maths, written once. All of it can be scripted.

A layer is a choice of :class:`Edges` (who sends what to whom) and of dense layers. Features are
``[..., nodes, channels]``, and weights are ``[out, in]``.
"""

from frontgi_torch.functional.aggregation import (
    aggregate,
    gather,
    gcn_edges,
    plain_edges,
    propagate,
    readout,
    scatter,
)
from frontgi_torch.functional.by_row import dropout, epilogue, fold_batch_norm, linear
from frontgi_torch.functional.layers import gcn, gin, sage, sgc
from frontgi_torch.ops import Dense, Edges, Norm

__all__ = [
    "Dense",
    "Edges",
    "Norm",
    "aggregate",
    "dropout",
    "epilogue",
    "fold_batch_norm",
    "gather",
    "gcn",
    "gcn_edges",
    "gin",
    "linear",
    "plain_edges",
    "propagate",
    "readout",
    "sage",
    "scatter",
    "sgc",
]
