"""Says what a converted model's layers run on."""

from typing import Any, NamedTuple

from torch import nn

from frontgi_torch.capture import kinds
from frontgi_torch.capture.instances import conversion_of
from frontgi_torch.drop_ins.layer import Layer


class Entry(NamedTuple):
    name: str
    layer: str
    swapped: bool
    status: str


class Report(list[Entry]):
    #: Whether the model's last call ran as a program, and if not, why.
    capture = ""

    def __str__(self) -> str:
        lines = [f"{entry.name or '(model)'}: {entry.layer}: {entry.status}" for entry in self]
        lines = lines or ["The model has no graph layer of PyG's or DGL's."]
        return "\n".join([*lines, f"The model is {self.capture}."])

    __repr__ = __str__


def require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is {type(model).__name__}")


def _state_of(layer: nn.Module) -> tuple[bool, str]:
    cls, conversion = type(layer), conversion_of(layer)
    if isinstance(layer, Layer):
        return True, layer._status()
    if conversion is not None and conversion.drop_in is not None:
        status = conversion.drop_in._status()
        if status == "swapped" and not conversion.runs_drop_in():
            status = "swapped, but it goes to its own code, because its class has been changed"
        return True, status
    if kinds.covered_peer(cls) is None and not kinds.is_own_layer(cls):
        return False, "not swapped: there is no drop-in for it"
    if conversion is None:
        return False, "not swapped yet"
    if not conversion.is_own_layer:
        return False, "not swapped: it has forward replaced"
    if conversion.guard.was_rewritten is None:
        return True, "swapped, but it goes to PyG's own code until it is captured"
    if conversion.guard.was_rewritten:
        return True, "swapped"
    advice = "; derive it from our layer instead" * isinstance(layer, tuple(kinds.drop_ins()))
    return True, f"swapped, but no kernel has the form of its message{advice}"


def _capture_of(model: nn.Module) -> str:
    if conversion := conversion_of(model):
        status = conversion.guard.status(conversion.options.capture)
        parts = [
            name
            for name, part in [*model.named_modules()][1:]
            if (own := conversion_of(part)) and own.guard.last is not None
        ]
        return status + f"; these parts are captured: {', '.join(parts)}" * bool(parts)
    held = [part for part in model.modules() if conversion_of(part)]
    return _capture_of(held[0]) if held else "not converted"


def conversion_report(model: nn.Module) -> Report:
    """Each graph layer of ``model``, with whether it is ours and what it runs on.

    The status is ``"swapped"`` for a layer that runs wholly on the kernels. Otherwise it says what
    the layer's last call left to the peer, or what its next call will, and why. The list's attribute
    ``capture`` says whether the model runs as one program, and if not, why.
    """
    require_module(model)
    report = Report(
        Entry(name, type(layer).__name__, *_state_of(layer))
        for name, layer in model.named_modules()
        if kinds.is_graph_layer(type(layer))
    )
    report.capture = _capture_of(model)
    return report
