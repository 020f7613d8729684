"""The private names of PyG's ``MessagePassing``. Where one is missing, a layer is handed over."""

from typing import Any

from torch_geometric.nn import MessagePassing

#: What ``propagate`` runs.
STAGES: tuple[str, ...] = (
    "propagate", "message", "aggregate", "message_and_aggregate", "update",
    "_check_input", "_collect", "_lift", "_index_select",
)  # fmt: skip

#: PyG generates each of these for a class, when it first makes one.
GENERATED = ("propagate", "edge_updater")

_HOOKS = tuple(
    (stage, f"_{stage}_forward_{kind}")
    for stage in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)
_UNKNOWN = "this PyG lacks {}; install one that frontgi_torch supports: pip install 'torch-geometric==2.8.*'"


def why_watched(layer: Any) -> str:
    """Why something must see the layer's messages, or ""."""
    state = layer.__dict__
    try:
        if state["_explain"]:
            return "it is being explained"
        if state["_decomposed_layers"] > 1:
            return "it has decomposed_layers"
        for stage, hooks in _HOOKS:
            if state[hooks]:
                return f"it has a hook on {stage}"
    except KeyError as missing:
        return _UNKNOWN.format(missing)
    return ""


def generate_propagate(layer: Any, peer: Any) -> None:
    """What PyG's constructor does for the layer's class. Without it, ``propagate`` is the general one.

    The first layer of a class decides whether any can multiply by ``adj_t``. Layers are converted in
    another order than they were made, so our class can wherever the peer's can.
    """
    own, code = layer.fuse, getattr(peer.propagate, "__code__", None)
    is_generated = peer.propagate is not MessagePassing.propagate
    layer.fuse = own or (is_generated and "message_and_aggregate" in getattr(code, "co_names", ()))
    getattr(layer, "_set_jittable_templates", lambda: None)()
    layer.fuse = own
