"""Puts the graphs of a call in a form that Dynamo can read. It takes no sparse matrix, and cannot call DGL."""

import dis
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType
from typing import Any, NoReturn

import torch
from torch import Tensor

from frontgi_torch.graph import Graph
from frontgi_torch.graph.matrices import is_canonical
from frontgi_torch.graph.shared import shared_graph
from frontgi_torch.ops.core import internals

# How code may tell a stand-in from a tensor without raising, or keep it beyond the call.
_TYPE_TESTS = (isinstance, type, hasattr, getattr, torch.is_tensor, torch.overrides.is_tensor_like)
_NAMES = {*(test.__name__ for test in _TYPE_TESTS), "__class__", "setattr", "append"}
_INSTRUCTIONS = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "MATCH_CLASS", "PUSH_EXC_INFO"}
# Code in these places uses those only on values other than graphs.
_KNOWN = (
    "/frontgi_torch/",
    "/torch/nn/",
    "/torch/_dynamo/",
    "/models/basic_gnn.py",
    "/models/mlp.py",
    "/utils/_scatter.py",
)


class OpaqueMatrix:
    """Stands in for a sparse matrix. A model can pass it to our layers, and any other use raises."""

    __slots__ = ("_graph", "device")

    def __init__(self, graph: Graph) -> None:
        self._graph, self.device = graph, graph.device

    def _refuse(self) -> NoReturn:
        raise TypeError("only a graph layer can use a sparse matrix")

    __bool__ = __repr__ = _refuse


def _opened(value: Any) -> Any:
    return value._graph if isinstance(value, OpaqueMatrix) else value


def for_our_layer(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments with a Graph for each stand-in."""
    return tuple([_opened(each) for each in args]), {k: _opened(v) for k, v in kwargs.items()}


def may_tell_apart(code: CodeType) -> bool:
    """Whether it might do otherwise with a stand-in than with the matrix itself."""
    if any(place in code.co_filename for place in _KNOWN):
        return False
    instructions = {each.opname for each in dis.get_instructions(code)}
    return bool(_NAMES & {*code.co_names} or _INSTRUCTIONS & instructions)


def is_renamed_type_test(name: str, value: Any) -> bool:
    """Whether the model reaches one under a name that ``may_tell_apart`` would miss."""
    return any(value is test and test.__name__ not in name for test in _TYPE_TESTS)


def _is_adjacency(value: Any) -> bool:
    is_matrix = type(value) is Tensor and value.layout == torch.sparse_csr and value.dim() == 2
    if not (is_matrix and value.size(0) == value.size(1) and value.is_floating_point()):
        return False
    # Some layers merge repeated entries, which a program cannot do.
    return is_canonical(value.crow_indices(), value.col_indices(), value.size(1))


def with_readable(run: Callable[..., Any], args: Any, kwargs: Any, otherwise: Any) -> Any:
    """``run(args, kwargs, has_stand_ins)``, or ``otherwise`` if the graphs cannot be prepared."""
    matrices: dict[OpaqueMatrix, Tensor] = {}
    sparse_tensor: Any = getattr(sys.modules.get("torch_sparse"), "SparseTensor", ())

    def readable(value: Any) -> Any:
        if isinstance(value, sparse_tensor):
            value.csr()  # it keeps this, which Dynamo could not compute
        if not _is_adjacency(value):
            return value
        parts = shared_graph(value, value.size(1), None, True, False, True)
        # Dynamo would follow a view back to the matrix.
        graph = Graph._make(part.clone() if part.requires_grad else part.detach() for part in parts)
        matrices[opaque := OpaqueMatrix(graph)] = value
        return opaque

    structure: Any = sys.modules.get("frontgi_torch.dgl.structure")
    try:
        args, kwargs = tuple(map(readable, args)), {k: readable(v) for k, v in kwargs.items()}
        read = structure.read_ahead([*args, *kwargs.values()]) if structure else []
    except Exception:  # the eager call will say what is wrong, if it needs that graph at all
        return otherwise
    if read is None:
        return otherwise
    try:
        with ExitStack() as stack:
            for graph in read:
                stack.enter_context(structure.while_captured(graph))
            result = run(args, kwargs, bool(matrices))
    finally:
        for graph in read:
            del graph._frontgi
    if not matrices or isinstance(result, Tensor):
        return result
    return internals.map_only(OpaqueMatrix, matrices.__getitem__, result)
