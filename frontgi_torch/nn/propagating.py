"""For a drop-in with an option that its ``forward`` leaves out: PyG's ``forward``, on our ``propagate``.

Each such layer's message is ``x_j``, times a number for each edge if it is given one.
"""

from functools import cache
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.drop_ins import gate, notes
from frontgi_torch.functional import by_row, messaging
from frontgi_torch.graph import in_csr_order
from frontgi_torch.graph.shared import shared_graph
from frontgi_torch.nn import aggregators
from frontgi_torch.ops import Message


def _why_not_call(layer: Any, edge_index: Any, x: Any, weight: Optional[Tensor]) -> str:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return "the graph is not an edge_index"
    if (
        type(edge_index) not in gate.PLAIN_TENSORS
        and layer.fuse
        and layer.SUPPORTS_FUSED_EDGE_INDEX
    ):
        return "it has its own code for an EdgeIndex"
    if isinstance(x, tuple) and layer.flow != "source_to_target":
        return "its flow is reversed, and it is given a pair"
    rows = x[0] if isinstance(x, tuple) else x
    if why := gate.why_not_tensor(rows) or (weight is not None and gate.why_not_tensor(weight)):
        return f"what it gathers {why}"
    if weight is not None and weight.numel() != edge_index.size(-1):
        return "its weights are not a number for each edge"
    return "" if rows.dim() == 2 and layer.node_dim in (0, -2) else "what it gathers is no matrix"


def _propagate(twin: Any, edge_index: Any, size: Any = None, **kwargs: Any) -> Tensor:
    x, weight = kwargs["x"], kwargs.get("edge_weight", kwargs.get("norm"))
    layer = twin.layer
    if why := _why_not_call(twin, edge_index, x, weight):
        notes.add(layer, f"goes to PyG's own code, because {why}")
        return type(layer).propagate(layer, edge_index, size=size, **kwargs)
    size = twin._check_input(edge_index, size)
    for end, rows in enumerate(x if isinstance(x, tuple) else (x,)):
        if rows is not None:
            twin._set_size(size, end, rows)
    x = by_row.promoted(x[0] if isinstance(x, tuple) else x, weight)
    reverse = twin.flow != "source_to_target"
    graph = shared_graph(
        edge_index, x.size(0), size[not reverse], weight is not None, reverse, True
    )
    scale = None if weight is None else in_csr_order(graph, weight.flatten())
    names = aggregators.statistics_of(twin.aggr_module)
    outs = messaging.reduced(x, messaging.structure_of(graph), Message(scale=scale), names)
    return aggregators.combined(twin.aggr_module, outs, graph.rowptr)


@cache
def _twin_class(peer: type) -> type:
    return type(peer.__name__, (peer,), {"propagate": _propagate, "__slots__": ("layer",)})


def twin_of(layer: Any, peer: type) -> Any:
    """The same layer, with this ``propagate``."""
    twin: Any = object.__new__(_twin_class(peer))
    object.__setattr__(twin, "__dict__", layer.__dict__)
    object.__setattr__(twin, "layer", layer)
    return twin
