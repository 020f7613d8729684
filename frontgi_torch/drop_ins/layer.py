"""The base of every drop-in. A drop-in declares its parts, and this class asks the gate about them.

Its decisions are properties. An eager call asks each afresh. TorchScript takes each as a constant,
and compiles only the branch that it chooses.
"""

import sys
from typing import TYPE_CHECKING, Any, ClassVar, Dict, List, Optional, Tuple

from torch import Tensor, nn

from frontgi_torch import functional
from frontgi_torch.drop_ins import checkpoints, gate, network, notes
from frontgi_torch.functional import Dense, epilogues
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.tracing import is_plain_call

# For a ``forward`` whose result's type depends on an argument. PyG's layers use it too.
if TYPE_CHECKING:
    from typing import overload as overload
else:
    from frontgi_torch.ops.core.internals import script_overload as overload  # noqa: F401

#: Each peer's class, and the drop-in that replaces it.
DROP_INS: dict[type, type] = {}


class Layer(nn.Module):
    """A drop-in derives from a subclass of this and then from the peer's layer, and declares:"""

    #: The methods of the peer that the kernels stand in for, apart from ``forward``.
    _stages: ClassVar[tuple[str, ...]] = ()
    #: Likewise the functions that the peer's ``forward`` finds in its own Python module.
    _functions: ClassVar[tuple[str, ...]] = ()
    #: Its linear layers, each with whether the fused form adds that layer's bias.
    _linears: ClassVar[dict[str, bool]] = {}
    #: Its own weights, each with its shape, in which a string names an attribute.
    _weights: ClassVar[dict[str, tuple[Any, ...]]] = {}

    #: Attributes that must be plain numbers, and not tensors that are learned.
    _numbers: ClassVar[tuple[str, ...]] = ()

    _peer: ClassVar[Any] = None
    _library = ""

    if TYPE_CHECKING:  # the peers have no types

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        decisions = [
            name
            for base in cls.__mro__
            if base.__module__.startswith("frontgi_torch.")
            for name, value in vars(base).items()
            if isinstance(value, property)
        ]
        for listing in ("__constants__", "__jit_unused_properties__"):
            setattr(cls, listing, sorted({*getattr(cls, listing, ()), *decisions}))
        last = cls.__bases__[-1]
        if cls._peer is None and "forward" in vars(cls) and not issubclass(last, Layer):
            cls._peer, DROP_INS[last] = last, cls

    def _can_be_captured(self) -> bool:
        """False if it would be slower in a program than on its own."""
        return True

    def _compiles_faster(self, *args: Any) -> bool:
        """Whether the user's compiler makes more of the peer's code than of ours, for this call."""
        return False

    def _itself(self) -> Any:
        """The user's own object, which a converted layer's drop-in only shares its state with."""
        conversion = self.__dict__.get("_frontgi")
        return conversion.module if conversion and conversion.drop_in is self else self

    def _finish_conversion(self) -> None:
        """Sets up what TorchScript needs of the constructor, in a copy of a peer's layer."""

    # Whether the whole call goes to the peer.

    def _why_not_layer(self) -> str:
        """The reason that lies in the layer itself, whatever it is called with."""
        if self._peer is not None and gate.replaced_in(self._peer, ("forward",)):
            return f"{self._library}'s class has forward replaced"
        if self._stages and (why := gate.why_not_methods(self, self._stages)):
            return f"it {why}"
        if self._functions:
            if name := gate.replaced_in(sys.modules[self._peer.__module__], self._functions):
                return f"{self._library}'s {name} is replaced"
        if "parametrizations" in self._modules:  # reading such a weight twice may change it
            return "it has a parametrisation"
        for name in self._numbers:
            if not isinstance(getattr(self, name), (int, float)):
                return f"its {name} is not a number"
        for name, sizes in self._weights.items():
            if (weight := getattr(self, name, None)) is not None:
                shape = tuple([getattr(self, s) if isinstance(s, str) else s for s in sizes])
                if why := gate.why_not_tensor(weight, shape):
                    return f"its {name} {why}"
        return ""

    def _handed_over(self, why: str) -> str:
        return f"goes to {self._library}'s own code, because {why}"

    def _decide(self, why_not_call: str) -> bool:
        """Starts an eager call, and says whether it is handed over."""
        notes.begin_call(self)
        why = gate.why_not_now() or self._why_not_layer() or why_not_call
        why = checkpoints.as_before(self, "call", why)
        if why:
            notes.add(self, self._handed_over(why), expected=why.endswith(gate.LAZY))
        return why != ""

    def _is_patched(self) -> bool:
        """Whether the peer's class is. Only then does a layer that searches run the peer's search."""
        return gate.replaced_in(self._peer, ("forward",)) != "" and self._decide("")

    # Whether the linear layers are fused, or called around the aggregation.

    def _why_not_linears(self) -> str:
        for name, fuses_bias in self._linears.items():
            if (linear := getattr(self, name, None)) is not None:
                if why := gate.why_not_linear(linear, fuses_bias):
                    return f"calls its linear layers, because {name} {why}"
        return ""

    @property
    def _fuses_linears(self) -> bool:
        if why := checkpoints.as_before(self, "linears", self._why_not_linears()):
            notes.add(self, why, expected=why.endswith(gate.LAZY))
        return not why

    # The dense network of a layer such as GIN.

    def _network_parts(self) -> dict[str, Any]:
        """By path, in the order in which they run."""
        return {}

    def _read_network(self) -> list[network.NetworkPart]:
        parts = self._network_parts().items()
        return [step for path, part in parts for step in network.steps_of(part, path)]

    def _why_called(self, steps: list[network.NetworkPart]) -> list[tuple[str, bool]]:
        """For each step that is called, why, and whether that is to be expected of it."""
        return [
            (
                f"calls {step.path}, because it {step.why or 'has no kernel'}",
                step.why in ("", gate.LAZY),
            )
            for step in steps
            if step.kind == "call"
        ]

    def _steps(self) -> list[network.NetworkPart]:
        steps = self._read_network()
        for text, expected in self._why_called(steps):
            notes.add(self, text, expected)
        why = "".join([step.why for step in steps])
        if checkpoints.as_before(self, "network", why) and checkpoints.is_within_one():
            return self._whole_parts()
        return steps

    def _whole_parts(self) -> list[network.NetworkPart]:
        parts = self._network_parts().items()
        return [
            network.NetworkPart("call", path, part, part)
            for path, part in parts
            if part is not None
        ]

    def _steps_for(self, x: Tensor) -> list[network.NetworkPart]:
        """In a converted model, the CPU leaves a small network to torch, as reading it takes longer."""
        on_cpu = x.is_cpu and not cuda.is_on_gpu(x)
        if not (
            on_cpu and is_plain_call() and "_frontgi" in self.__dict__ and epilogues.is_small(x)
        ):
            return self._steps()
        return self._whole_parts()

    @property
    def _dense_plan(self) -> tuple[tuple[str, str, str], ...]:
        """The paths of each linear layer and its norm, and its activation, if that is all there is."""
        steps = [step for step in self._steps() if step.kind != "dropout"]
        blocks = network.take_blocks(steps)
        plan = [(linear.path, norm.path if norm else "", act) for linear, norm, act in blocks]
        return () if steps else tuple(plan)

    @property
    def _has_dense_plan(self) -> bool:
        return len(self._dense_plan) > 0

    @property
    def _paths_in_eval(self) -> tuple[str, ...]:
        """The modules of that plan which must not be in training mode."""
        return tuple(s.path for s in self._read_network() if s.kind in ("norm", "dropout"))

    def _scripted_dense_layers(self) -> List[Dense]:
        """The network by ``_dense_plan``, or nothing. TorchScript cannot look a module up by name."""
        layers: List[Dense] = []
        if self._has_dense_plan:
            weights: Dict[str, Optional[Tensor]] = {}
            biases: Dict[str, Optional[Tensor]] = {}
            norms: Dict[str, Tuple[Tensor, Tensor, float]] = {}
            training = False
            for path, module in self.named_modules():
                if hasattr(module, "weight") and hasattr(module, "bias"):
                    weights[path], biases[path] = module.weight, module.bias
                if hasattr(module, "running_mean"):
                    norms[path] = (module.running_mean, module.running_var, module.eps)
                for fixed in self._paths_in_eval:
                    training = training or (module.training and path == fixed)
            for linear, norm, activation in self._dense_plan:
                weight = weights[linear]
                assert weight is not None
                dense = Dense(weight, biases[linear], activation)
                if norm != "" and not training:
                    mean, variance, eps = norms[norm]
                    dense = functional.fold_batch_norm(
                        dense, (mean, variance), eps, weights[norm], biases[norm]
                    )
                layers.append(dense)
            if training:
                layers.clear()
        return layers

    def _status(self) -> str:
        """For ``conversion_report``: what the last call left unfused, or else what the next will."""
        if last_call := notes.of_last_call(self):
            return f"swapped, but in its last call it {'; it '.join(last_call)}"
        if why := self._why_not_layer():
            return f"swapped, but it {self._handed_over(why)}"
        called = self._why_called(self._read_network())
        coming = [self._why_not_linears(), *(text for text, expected in called if not expected)]
        coming = [text for text in coming if text and not text.endswith(gate.LAZY)]
        return f"swapped, but it {'; it '.join(coming)}" if coming else "swapped"
