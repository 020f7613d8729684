"""Tells the kinds of module apart by their classes, without importing a peer."""

import importlib
import sys
from typing import Any, Optional

from frontgi_torch.drop_ins.gate import MAKERS
from frontgi_torch.drop_ins.layer import DROP_INS, Layer

_PACKAGE_OF_PEER = {"torch_geometric.nn": "frontgi_torch.nn", "dgl.nn": "frontgi_torch.dgl"}
_MESSAGE_PASSING = "torch_geometric.nn.conv.message_passing"
_HOMES_OF_GRAPH_LAYERS = (_MESSAGE_PASSING, "dgl.nn.pytorch.conv", "dgl.nn.pytorch.factory")


def drop_ins() -> dict[type, Any]:
    """A peer that has not been imported cannot be in the model, and is left unimported."""
    for peer, ours in _PACKAGE_OF_PEER.items():
        if peer in sys.modules and ours not in sys.modules:
            importlib.import_module(ours)
    return DROP_INS


def covered_peer(cls: type) -> Optional[type]:
    """The peer's class that has a drop-in: this one, or the one that FSDP has derived it from."""
    if cls.__module__.startswith("torch.distributed.fsdp"):
        cls = cls.__bases__[-1]
    return cls if cls in drop_ins() else None


def is_graph_layer(cls: type) -> bool:
    is_peers = any(base.__module__.startswith(_HOMES_OF_GRAPH_LAYERS) for base in cls.__mro__)
    return is_peers or issubclass(cls, Layer) or cls in drop_ins()


def is_dgl_layer(cls: type) -> bool:
    return is_graph_layer(cls) and any(base.__module__.startswith("dgl.") for base in cls.__mro__)


def is_own_layer(cls: type) -> bool:
    """A ``MessagePassing`` without a drop-in, which gains only by being captured."""
    passes_messages = any(base.__module__ == _MESSAGE_PASSING for base in cls.__mro__)
    return passes_messages and not issubclass(cls, Layer) and covered_peer(cls) is None


def has_users_forward(cls: Any) -> bool:
    home = getattr(cls.forward, "__module__", None) or "torch"
    return home.partition(".")[0] not in MAKERS and not cls.__module__.startswith("torch.")
