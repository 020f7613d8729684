"""Each layer's maths, written once. All of it can be scripted.

A layer is a choice of :class:`Edges` (who sends what to whom) and of dense layers. Features are
``[..., nodes, channels]``, and weights are ``[out, in]``.
"""

from frontgi_torch.functional.layers import (
    aggregate,
    dropout,
    epilogue,
    fold_batch_norm,
    gather,
    gcn,
    gcn_edges,
    gin,
    linear,
    plain_edges,
    propagate,
    readout,
    sage,
    scatter,
    sgc,
)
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
