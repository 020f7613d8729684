"""Records a model's forward pass as hops over the graph, and steps that treat each row on its own.

The model runs once on a stand-in for its features. Whatever it does to the graph alone, such as
normalising, happens for real, so every layer's own code supplies the full graph's degrees.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.attention import Attention
from frontgi_torch.inference import internals, row_wise
from frontgi_torch.inference.attending import AttentionHop
from frontgi_torch.inference.stand_in import StandIn, stand_in
from frontgi_torch.inference.steps import Call, Step, map_tensors, reshaped
from frontgi_torch.inference.stores import digest
from frontgi_torch.inference.values import SAMPLE_NODES, Value, needed_for
from frontgi_torch.ops import Dense, Edges
from frontgi_torch.ops.activations import activated


def _present_autocast(kind: str) -> Callable[[], Any]:
    state = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return partial(torch.autocast, kind, *state, cache_enabled=False)


class Recording:
    def __init__(self, nodes: int, device: torch.device) -> None:
        self.nodes, self.device = nodes, device
        self.constants: dict[tuple[str, torch.device], Tensor] = {}
        self.refusal: Optional[ValueError] = None

    def refuse(self, cause: str) -> NoReturn:
        self.refusal = ValueError(f"model cannot be run on blocks of nodes, because {cause}")
        raise self.refusal

    def run(self, forward: Callable[[Tensor], Any], sample: Tensor) -> list[Value] | Tensor:
        """The values that ``forward`` needs, or its result if the stand-in had no part in that."""
        source, is_whole = Value(sample.shape, sample.dtype), self.nodes < SAMPLE_NODES
        try:
            with (
                _present_autocast(self.device.type)(),
                torch.jit.optimized_execution(False),  # on a GPU, it would fuse a scripted function
                internals.intercepting(self._dispatch),
            ):
                result = forward(sample if is_whole else stand_in(sample, source, self))
        except RuntimeError as error:
            if "Cannot access data pointer" in str(error):
                self.refuse(
                    "native code, such as DGL's message passing or a kernel that TorchScript has "
                    "fused, reads the features"
                )
            raise
        finally:
            if self.refusal is not None:  # the model may have caught it, or TorchScript reworded it
                raise self.refusal
        if not isinstance(result, Tensor) or result.shape[:1] != (self.nodes,):
            self.refuse("it does not return one tensor with a row for each node")
        if any(digest(tensor) != content for (content, _), tensor in self.constants.items()):
            self.refuse("it changes a tensor in place after combining it with the features")
        if not isinstance(result, StandIn):
            return result
        if result.made.axis != 0:
            self.refuse("its result has the nodes on another axis than the first")
        if (values := needed_for(result.value(), source))[0] is not source:
            self.refuse("it has kept a tensor without values from an earlier call of infer")
        return values

    def keep(self, call: Call) -> tuple[Call, str]:
        """The call with equal constants as one, so that layers share a graph, and its recipe."""
        contents: list[str] = []

        def shared(key: str, tensor: Tensor) -> Tensor:
            if isinstance(tensor, StandIn):
                return tensor
            contents.append(digest(tensor))
            return self.constants.setdefault((contents[-1], tensor.device), tensor.detach())

        outline = map_tensors(call | {"device": None}, lambda key, tensor: key)
        return map_tensors(call, shared), f"{outline} {contents}"

    def _dispatch(self, op: Any, types: Any, args: Any, kwargs: Call) -> Any:
        with torch.overrides.enable_reentrant_dispatch():  # torch has hidden autocast from us
            autocast = _present_autocast(self.device.type)
        name, (defaults, written) = op.overloadpacket.__name__, internals.parameters(op)
        call = dict(zip(defaults, args, strict=False)) | kwargs
        if row_wise.is_random(op, defaults | call):
            self.refuse(f"it calls {name}, which is random")
        with autocast():
            if StandIn not in types or name in row_wise.FACTORIES:
                return op(*(a.sample if isinstance(a, StandIn) else a for a in args), **kwargs)
            if set(types) - {StandIn, Tensor}:
                return NotImplemented  # a quantised weight, say, will spell out what it does
            result = reshaped(name, op, call) if name in row_wise.RESHAPING else None
            if result is None and written in ([], ["self"]):
                result = Step(op, defaults, call, bool(written), autocast).record()
            if result is not None:
                return result
            with internals.intercepting(self._dispatch):
                if op.name() in ("frontgi::aggregate", "frontgi::aggregate_update"):
                    return self._layer(defaults | call)
                if internals.is_composite(op):
                    return internals.decomposed(op, call)
        self.refuse(
            f"it calls {name} in a way that is not known to treat each node's row alone "
            "(a graph layer that hands over to its peer's message passing does so too)"
        )

    def _hop_over(self, constants: Call, features: list[Any]) -> tuple[Call, str]:
        """As ``keep``, for a hop's graph and coefficients."""
        is_feature: list[bool] = []
        map_tensors(constants, lambda key, tensor: is_feature.append(isinstance(tensor, StandIn)))
        if any(is_feature) or not all(isinstance(x, StandIn) for x in features):
            self.refuse("a layer's edges depend on x, or its messages do not")
        targets = len(constants["rowptr"]) - 1
        if any(x.made.axis != 0 or not targets == len(x) == self.nodes for x in features):
            self.refuse("a layer needs a row for each edge, or its graph is bipartite or sampled")
        return self.keep(constants)

    def attend(
        self,
        attention: Attention,
        edges: Edges,
        rows: Any,
        bias: Any,
        factors: Any,
        dropout: Any,
        shown: Any,
    ) -> Tensor:
        """Stands in for ``attention.attend``. ``rows`` are the query, which may be None, key and value."""
        if shown is not None:
            self.refuse("it asks for attention weights, which have a row for each edge")
        if dropout is not None:
            self.refuse("it drops attention weights, which is random")
        graph = {"rowptr": edges.rowptr, "col": edges.col, "bias": bias, "factors": factors}
        kept, recipe = self._hop_over(
            attention._asdict() | graph, [x for x in rows if x is not None]
        )
        values = {id(x): x.value() for x in rows if x is not None}
        like = rows[-1]
        hop = Value(like.made.shape, like.dtype, inputs=[*values.values()], recipe=recipe)
        hop.edges = Edges(kept.pop("rowptr"), kept.pop("col"))
        hop.attends = AttentionHop(
            Attention(*map(kept.get, Attention._fields)),  # type: ignore[arg-type]
            kept["bias"], kept["factors"], _present_autocast(self.device.type),
            *(values.get(id(x)) for x in rows),
        )  # fmt: skip
        return stand_in(like.sample.new_zeros(hop.shape), hop, self)

    def _layer(self, call: Call) -> Tensor:
        """A hop, then the rest of the fused operator as steps."""
        x, fields = call["x"], {key: call[key] for key in Edges._fields if not key.startswith("t_")}
        fields, recipe = self._hop_over(fields, [x])
        hop = Value(x.made.shape, x.dtype, inputs=[x.value()], recipe=recipe, edges=Edges(**fields))
        out: Tensor = stand_in(x.sample.new_zeros(hop.shape), hop, self)

        root, root_weight = x if call["root"] is None else call["root"], call.get("root_weight")
        if call["root_scale"] is not None:
            out = torch.addcmul(out, call["root_scale"][:, None].to(x.dtype), root)
        if "weight" not in call:
            out = out if call["bias"] is None else out + call["bias"].to(x.dtype)
            return activated(out, call["activation"])
        first, second = (Dense(*(call[p + f] for f in Dense._fields)) for p in ("", "second_"))
        out = ops.update(out, first, None if root_weight is None else root, root_weight)
        return out if second.weight is None else ops.update(out, second)
