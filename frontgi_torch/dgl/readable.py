"""Lets capture read a DGLGraph's own message passing, as gathers and scatters.

While a program is read or run, the graph has this subclass and keeps its features in two dictionaries.
Whatever has no method here goes to DGL's, which Dynamo cannot read, and the model then runs eagerly.
"""

import operator
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import torch
from dgl import DGLError, DGLGraph
from dgl.base import is_all
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from torch import Tensor

from frontgi_torch.ops import standard

_NODES, _EDGES = range(2)
_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def _require(condition: Any) -> None:
    """Stops the capture unless it holds. The eager call then gives DGL's own result or error."""
    if not condition:
        raise DGLError("capture does not cover this call")


class _Features(MutableMapping[str, Tensor]):
    def __init__(self, graph: Any, kind: int) -> None:
        self.graph, self.kind = graph, kind

    def __getitem__(self, name: str) -> Tensor:
        return self.graph._features[self.kind][name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        structure = self.graph._frontgi
        count = structure.num_targets if self.kind == _NODES else structure.num_edges
        _require(isinstance(value, Tensor) and value.is_cpu and value.dim() and len(value) == count)
        self.graph._features[self.kind][name] = value

    def __delitem__(self, name: str) -> None:
        del self.graph._features[self.kind][name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.graph._features[self.kind])

    def __len__(self) -> int:
        return len(self.graph._features[self.kind])


class _Scope:
    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __enter__(self) -> None:
        self.outer = self.graph._features
        self.graph._features = [dict(each) for each in self.outer]

    def __exit__(self, *error: object) -> None:
        self.graph._features = self.outer


class _AtEnd:
    def __init__(self, features: _Features, ids: Tensor) -> None:
        self.features, self.ids = features, ids

    def __getitem__(self, name: str) -> Tensor:
        return self.features[name].index_select(0, self.ids)


class _EdgeBatch:
    def __init__(self, graph: Any) -> None:
        self.src, self.dst = (_AtEnd(graph.ndata, ids) for ids in graph._ends)
        self.data = graph.edata

    def messages(self, function: Any) -> dict[str, Tensor]:
        ends: Any = (self.src, self.dst, self.data)  # in the order of DGL's codes
        if type(function) is CopyMessageFunction:
            sent = ends[function.target][function.in_field]
            _require(sent.is_floating_point())
            return {function.out_field: sent.clone()}
        if type(function) is not BinaryMessageFunction:
            return function(self)
        left, right = ends[function.lhs][function.lhs_field], ends[function.rhs][function.rhs_field]
        _require(left.is_floating_point() and left.dtype == right.dtype)
        for _ in range(abs(left.dim() - right.dim())):
            left, right = (
                (left[:, None], right) if left.dim() < right.dim() else (left, right[:, None])
            )
        if function.binary_op != "dot":
            return {function.out_field: _ARITHMETIC[function.binary_op](left, right)}
        _require(left.dim() > 1 and left.size(-1) == right.size(-1))
        return {function.out_field: (left * right).sum(-1, keepdim=True)}


def _while_reading(method: Callable[..., Any]) -> Callable[..., Any]:
    """Uses ``method`` under Dynamo and DGL's otherwise, since another thread may use the graph."""
    dgls = getattr(DGLGraph, method.__name__)

    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (method if torch.compiler.is_dynamo_compiling() else dgls)(self, *args, **kwargs)

    return either


def _features_of(name: str, kind: int) -> property:
    dgls = getattr(DGLGraph, name).fget
    return property(
        lambda self: _Features(self, kind) if torch.compiler.is_dynamo_compiling() else dgls(self)
    )


class Readable(DGLGraph):
    ndata, edata = _features_of("ndata", _NODES), _features_of("edata", _EDGES)
    srcdata, dstdata = _features_of("srcdata", _NODES), _features_of("dstdata", _NODES)

    @_while_reading
    def local_scope(self) -> _Scope:
        return _Scope(self)

    @_while_reading
    def num_nodes(self) -> int:
        return self._frontgi.num_targets

    @_while_reading
    def num_edges(self) -> int:
        return self._frontgi.num_edges

    @_while_reading
    def in_degrees(self) -> Tensor:
        return standard.row_lengths(self._frontgi.rowptr)

    @_while_reading
    def apply_edges(self, func: Any, edges: Any = "__ALL__") -> None:
        _require(is_all(edges))
        for name, value in _EdgeBatch(self).messages(func).items():
            self.edata[name] = value

    @_while_reading
    def update_all(self, message_func: Any, reduce_func: Any) -> None:
        _require(type(reduce_func) is SimpleReduceFunction and reduce_func.name in ("sum", "mean"))
        sent = _EdgeBatch(self).messages(message_func)[reduce_func.msg_field]
        _require(sent.is_floating_point() and len(sent) == self.num_edges())
        out = sent.new_zeros(self.num_nodes(), *sent.shape[1:]).index_add_(0, self._ends[1], sent)
        if reduce_func.name == "mean":
            out = out / self.in_degrees().clamp(min=1).view(-1, *[1] * (out.dim() - 1))
        self.ndata[reduce_func.out_field] = out


@contextmanager
def opened(graph: DGLGraph) -> Iterator[None]:
    """For a graph that has been read ahead. What a program has stored then goes to DGL's frames."""
    is_plain = type(graph) is DGLGraph and graph.is_homogeneous and graph.device.type == "cpu"
    if not (is_plain and "coo" in graph.formats()["created"]):
        yield
        return
    frames = graph.ndata, graph.edata
    before = [dict(frame) for frame in frames]
    vars(graph).update(_features=[dict(each) for each in before], _ends=graph.edges())
    graph.__class__ = Readable
    try:
        yield
    finally:
        graph.__class__ = DGLGraph
        del graph._ends
        for frame, old, new in zip(frames, before, vars(graph).pop("_features"), strict=True):
            for name in old.keys() - new.keys():
                del frame[name]
            frame.update({name: value for name, value in new.items() if value is not old.get(name)})
