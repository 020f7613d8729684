"""Records a model's forward pass as hops over the graph, gathers, and steps that treat each row on its own.

The model runs once on a stand-in for its features. Whatever it does to the graph alone, such as
normalising, happens for real, so every layer's own code supplies the full graph's degrees.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Optional

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from frontgi_torch import ops
from frontgi_torch.functional.attention import Attention
from frontgi_torch.inference import along_edges, internals, row_wise
from frontgi_torch.inference.attending import AttentionHop
from frontgi_torch.inference.stand_in import StandIn, become, stand_in
from frontgi_torch.inference.steps import Call, RowWiseCall, map_tensors, reshaped
from frontgi_torch.inference.stores import digest, untouched_zeros
from frontgi_torch.inference.values import SAMPLE_NODES, Value, needed_for
from frontgi_torch.ops import Dense, Edges
from frontgi_torch.ops.activations import activated
from frontgi_torch.ops.core.rules import DECOMPOSITIONS


def _present_autocast(kind: str) -> Callable[[], Any]:
    state = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return partial(torch.autocast, kind, *state, cache_enabled=False)


def _tensors_of(call: Call) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(call, lambda key, tensor: tensors.append(tensor))
    return tensors


class Recording:
    def __init__(self, nodes: int, device: torch.device) -> None:
        self.nodes, self.device = nodes, device
        self.constants: dict[tuple[str, torch.device], Tensor] = {}
        self.refusal: Optional[ValueError] = None
        #: The tensors that no operator has seen since they were made, so that nothing shares them.
        self.fresh = WeakTensorKeyDictionary()
        self.adopted: list[Tensor] = []

    def refuse(self, cause: str) -> NoReturn:
        self.refusal = ValueError(f"model cannot be run on blocks of nodes, because {cause}")
        raise self.refusal

    def run(self, forward: Callable[[Tensor], Any], sample: Tensor) -> list[Value] | Tensor:
        """The values that ``forward`` needs, or its result if the stand-in had no part in that."""
        source, is_whole = Value(sample.shape, sample.dtype, self.nodes), self.nodes < SAMPLE_NODES
        try:
            with (
                _present_autocast(self.device.type)(),
                torch.jit.optimized_execution(False),  # on a GPU, it would fuse a scripted function
                internals.intercepting(self._dispatch),
            ):
                result = forward(sample if is_whole else stand_in(sample, source, self))
                shape = getattr(result, "shape", ())
        except RuntimeError as error:
            if "Cannot access data pointer" in str(error):
                self.refuse(
                    "native code, such as DGL's message passing or a kernel that TorchScript has "
                    "fused, reads the features"
                )
            raise
        finally:
            for tensor in self.adopted:  # so that a hook that has kept one finds no stale values
                internals.call_plainly(Tensor.set_, [tensor], {})
            if self.refusal is not None:  # the model may have caught it, or TorchScript reworded it
                raise self.refusal
        if not isinstance(result, Tensor) or shape[:1] != (self.nodes,):
            self.refuse("it does not return one tensor with a row for each node")
        if any(digest(tensor) != content for (content, _), tensor in self.constants.items()):
            self.refuse("it changes a tensor in place after combining it with the features")
        if not isinstance(result, StandIn):
            return result
        if (result.made.axis, result.made.rows) != (0, self.nodes):
            self.refuse("its result has the nodes on another axis than the first")
        if (values := needed_for(result.value()))[0] is not source:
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
        tensors = _tensors_of(call)
        is_fresh = [self.fresh.pop(tensor, False) for tensor in tensors]
        with autocast():
            if name in row_wise.FACTORIES and not written:
                return self._made(name, op, args, kwargs)
            if StandIn not in map(type, tensors):
                return op(*args, **kwargs)
            if set(types) - {StandIn, Tensor}:
                return NotImplemented  # a quantised weight, say, will spell out what it does
            result = reshaped(name, op, call) if name in row_wise.RESHAPING else None
            if result is None and written in ([], ["self"]):
                result = RowWiseCall(op, defaults, call, bool(written), autocast).record()
            if result is not None:
                return result
            with internals.intercepting(self._dispatch):
                result = self._mixing_rows(name, op, defaults | call, written, is_fresh[0])
                if result is not None:
                    return result
                if internals.is_composite(op):
                    return internals.decomposed(op, call)
        self.refuse(f"it calls {name} in a way that is not known to treat each node's row alone")

    def _made(self, name: str, op: Any, args: Any, kwargs: Call) -> Tensor:
        args = [each.sample if isinstance(each, StandIn) else each for each in args]
        if name.endswith("zeros"):
            made = untouched_zeros(op(*args[:-1], [], **kwargs), args[-1])
        else:
            made = op(*args, **kwargs)
        self.fresh[made] = True
        return made

    def _mixing_rows(self, name: str, op: Any, call: Call, written: Any, is_fresh: bool) -> Any:
        """The result of a call that is not row-wise, or None if nothing here has its form."""
        if name in ("aggregate", "aggregate_update"):
            return self._layer(call)
        if "rowptr" in call:
            with contextlib.suppress(ValueError):  # the caller names this operator instead
                return DECOMPOSITIONS[name](*call.values())
            return None
        x: Any = call.get("self")
        if name in row_wise.GATHERS and not written:
            return along_edges.gathered(call)
        if name.rstrip("_") not in row_wise.SCATTERS or written not in ([], ["self"]):
            return None
        if (result := along_edges.scattered(call)) is None or not written:
            return result
        if isinstance(x, StandIn):
            return x.write(result.value())
        if is_fresh:
            self.adopted.append(x)
            return become(x, result)
        return None

    def _hop_over(self, constants: Call, features: list[Any]) -> tuple[Call, str]:
        """As ``keep``, for a hop's graph and coefficients."""
        if StandIn in map(type, _tensors_of(constants)) or {*map(type, features)} != {StandIn}:
            self.refuse("a layer's edges depend on x, or its messages do not")
        if len(constants["rowptr"]) - 1 != self.nodes:
            self.refuse("a layer's graph is bipartite or sampled")
        return self.keep(constants)

    def hop(self, x: Any, fields: Call) -> Tensor:
        """Aggregates ``x`` over the ``Edges`` that have these fields."""
        fields = {key: fields[key] for key in Edges._fields if not key.startswith("t_")}
        is_plain = fields["source_scale"] is None and fields["loop_weight"] is None
        if isinstance(weight := fields["edge_weight"], StandIn) and is_plain:  # as in attention
            x = x.index_select(0, col := fields["col"]) * weight[:, None].to(x.dtype)
            fields |= {"col": torch.arange(len(col)).to(col), "edge_weight": None}
        fields, recipe = self._hop_over(fields, [x])
        hop = replace(x.made.like(), rows=self.nodes, inputs=[x.value()], recipe=recipe)
        hop.edges = Edges(**fields)
        return stand_in(x.sample.new_zeros(hop.shape), hop, self)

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
        """Stands in for ``attention.attend``, whose decomposition would be several times slower.

        ``rows`` are the query, which may be None, key and value.
        """
        if shown is not None:
            self.refuse("it asks for attention weights, which have a row for each edge")
        if dropout is not None:
            self.refuse("it drops attention weights, which is random")
        graph = {"rowptr": edges.rowptr, "col": edges.col, "bias": bias, "factors": factors}
        features = [x for x in rows if x is not None]
        kept, recipe = self._hop_over(attention._asdict() | graph, features)
        if any((x.made.axis, x.made.rows) != (0, self.nodes) for x in features):
            self.refuse("a layer's graph is bipartite or sampled")
        values = {id(x): x.value() for x in features}
        like = rows[-1]
        hop = replace(like.made.like(), inputs=[*values.values()], recipe=recipe)
        hop.edges = Edges(kept.pop("rowptr"), kept.pop("col"))
        hop.attends = AttentionHop(
            Attention(*map(kept.get, Attention._fields)),  # type: ignore[arg-type]
            kept["bias"], kept["factors"], _present_autocast(self.device.type),
            *(values.get(id(x)) for x in rows),
        )  # fmt: skip
        return stand_in(like.sample.new_zeros(hop.shape), hop, self)

    def _layer(self, call: Call) -> Tensor:
        """A hop, then the rest of the fused operator as steps."""
        x, out = call["x"], self.hop(call["x"], call)
        if x.made.axis != 0:
            self.refuse("a layer's input has the nodes on another axis than the first")
        root, root_weight = x if call["root"] is None else call["root"], call.get("root_weight")
        if call["root_scale"] is not None:
            out = torch.addcmul(out, call["root_scale"][:, None].to(x.dtype), root)
        if "weight" not in call:
            out = out if call["bias"] is None else out + call["bias"].to(x.dtype)
            return activated(out, call["activation"])
        first, second = (Dense(*(call[p + f] for f in Dense._fields)) for p in ("", "second_"))
        out = ops.update(out, first, None if root_weight is None else root, root_weight)
        return out if second.weight is None else ops.update(out, second)
