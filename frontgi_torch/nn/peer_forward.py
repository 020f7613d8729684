"""Gives a drop-in PyG's own ``forward`` under another name, since TorchScript has no ``super``."""

import types
from typing import Any

from torch_geometric.typing import Adj


class PeerForward:
    """An eager call gets the layer's ``_call_peer``. TorchScript looks in the class, and gets a copy."""

    def __init__(self, graph_type: Any = Adj) -> None:
        self.graph_type = graph_type

    def __get__(self, layer: Any, owner: Any) -> Any:
        if layer is not None:
            return layer._call_peer
        forward = owner._peer and owner._peer.forward
        if not isinstance(forward, types.FunctionType):
            return None
        graph = self.graph_type
        scope = forward.__globals__ | {"Adj": graph}
        copy = types.FunctionType(
            forward.__code__, scope, "_peer_forward", forward.__defaults__, forward.__closure__
        )
        annotations = forward.__annotations__.items()
        copy.__annotations__ = {name: graph if kind is Adj else kind for name, kind in annotations}
        return copy
