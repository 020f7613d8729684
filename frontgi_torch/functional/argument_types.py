"""Names an argument of the wrong type, before a missing attribute would fail obscurely."""

from frontgi_torch.graph import Graph
from frontgi_torch.graph.checks import require_tensors
from frontgi_torch.ops import Dense, Edges, Norm

_ADVICE = {
    Graph: "a Graph, as Graph.from_edge_index makes",
    Edges: "an Edges, as plain_edges and gcn_edges make",
    Dense: "a Dense",
    Norm: "a Norm",
}


def require_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be {_ADVICE[expected]}, but it is {type(value).__name__}")


def require_layer_types(edges: object, dense: object, **tensors: object) -> None:
    require_type("edges", edges, Edges)
    require_type("dense", dense, Dense)
    require_tensors(**tensors)
