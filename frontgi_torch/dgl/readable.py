"""Lets capture read a DGLGraph's own message passing, as gathers and scatters.

While a program is read or run, the graph has this subclass and keeps its features in two dictionaries.
Whatever else reaches the graph's edges or features stops the capture, and the model then runs eagerly.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import torch
from dgl import DGLGraph
from dgl.base import is_all
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from torch import Tensor

from frontgi_torch.capture.reading import refuse_call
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
        refuse_call("it makes a call of DGL that capture does not cover")


class _Features(MutableMapping[str, Tensor]):
    def __init__(self, graph: Any, kind: int) -> None:
        self.graph, self.kind = graph, kind

    def _held(self) -> Any:
        """DGL's own view, once the model has returned this one."""
        if torch.compiler.is_dynamo_compiling():
            return self.graph._features[self.kind]
        return (self.graph.ndata, self.graph.edata)[self.kind]

    def __getitem__(self, name: str) -> Tensor:
        return self._held()[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        if torch.compiler.is_dynamo_compiling():
            count = self.graph.num_nodes() if self.kind == _NODES else self.graph.num_edges()
            _require(
                isinstance(value, Tensor) and value.is_cpu and value.dim() and len(value) == count
            )
        self._held()[name] = value

    def __delitem__(self, name: str) -> None:
        del self._held()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._held())

    def __len__(self) -> int:
        return len(self._held())


class _Scope:
    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __enter__(self) -> None:
        self.outer = self.graph._features
        self.graph._features = [dict(each) for each in self.outer]

    def __exit__(self, *error: object) -> None:
        self.graph._features = self.outer


class _Partial:
    """Stands for an object of DGL's that has more attributes."""

    def __getattr__(self, name: str) -> Any:
        _require(not torch.compiler.is_dynamo_compiling())
        raise AttributeError(name)


class _AtEnd(_Partial):
    def __init__(self, features: _Features, ids: Tensor) -> None:
        self.features, self.ids = features, ids
        self.gathered: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.gathered:  # as in DGL, a change in place lasts
            self.gathered[name] = self.features[name].index_select(0, self.ids)
        return self.gathered[name]


class _EdgeBatch(_Partial):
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
    dgls, names = getattr(DGLGraph, method.__name__), [*inspect.signature(method).parameters][1:]

    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return dgls(self, *args, **kwargs)
        _require(len(args) <= len(names) and all([name in names for name in kwargs]))
        return method(self, *args, **kwargs)

    return either


def _features_of(name: str, kind: int) -> property:
    dgls = getattr(DGLGraph, name).fget
    return property(
        lambda self: _Features(self, kind) if torch.compiler.is_dynamo_compiling() else dgls(self)
    )


def _stale(name: str) -> property:
    """DGL's own frames, which get a program's features only when it ends."""

    def get(self: Any) -> Any:
        _require(not torch.compiler.is_dynamo_compiling())
        return vars(self)[name]

    return property(get, lambda self, frames: vars(self).update({name: frames}))


class Readable(DGLGraph):
    _node_frames, _edge_frames = _stale("_node_frames"), _stale("_edge_frames")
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
