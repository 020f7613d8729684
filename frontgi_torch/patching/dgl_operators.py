"""DGL's three operators, on which its built-in message passing rests, for one relation on the CPU."""

import math
import operator
import sys
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, Optional
from unittest import mock

import dgl
import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import readable, structure
from frontgi_torch.functional import Edges
from frontgi_torch.functional.by_row import reshaped
from frontgi_torch.functional.epilogues import is_ordinary
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.formula import Runner, terms
from frontgi_torch.ops.formula.terms import Formula, Op, Shape, Term
from frontgi_torch.ops.spared import spared

# The inputs of each formula. Two operands follow.
_SOURCE, _TARGET, _TARGET_ROWS, _FIRST = range(4)
_INDICES = (Shape(_SOURCE), Shape(_TARGET), Shape(_TARGET_ROWS))
_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}

#: Whether it belongs to the source "u", the target "v" or the edge "e", and the shape of its rows.
Operand = tuple[str, tuple[int, ...]]


def _leaf(place: int, operand: Operand) -> Term:
    where, width = operand[0], math.prod(operand[1])
    if where == "e":
        return terms.term(Op.READ, width, tensor=place)
    return terms.term(
        Op.GATHER, width, tensor=place, other=_SOURCE if where == "u" else _TARGET, count=0
    )


def _by_target(op: Op, result: int, sent: Term) -> Term:
    return terms.sink(
        op, result, sent, other=_TARGET, count=0, alpha=float(op == Op.SCATTER_EXTREME)
    )


def _inputs(*operands: Operand) -> tuple[Shape, ...]:
    return *_INDICES, *(Shape(at, sizes) for at, (_, sizes) in enumerate(operands, _FIRST))


@lru_cache(256)
def _messages(op: str, operands: tuple[Operand, ...], sums: bool, dtype: torch.dtype) -> Runner:
    sizes = tuple(torch.broadcast_shapes(*(each[1] for each in operands)))
    leaves = [
        terms.broadcast(_leaf(at, each), each[1], sizes) for at, each in enumerate(operands, _FIRST)
    ]
    sent = leaves[0] if len(leaves) == 1 else _ARITHMETIC.get(op, operator.mul)(*leaves)
    if op == "dot":
        sent, sizes = terms.fold(sent, sizes[-1]), (*sizes[:-1], 1)
    step = _by_target(Op.SCATTER_SUM, 0, sent) if sums else terms.sink(Op.WRITE, 0, sent)
    result = Shape(_TARGET_ROWS if sums else _SOURCE, sizes)
    return Runner(Formula(_inputs(*operands), (result,), (step,)), dtype)


@lru_cache(256)
def _softmax_passes(sizes: tuple[int, ...], dtype: torch.dtype) -> list[Runner]:
    """The maxima, then the powers and their sums, and then the quotients."""
    inputs, by_node = _inputs(("e", sizes), ("v", sizes)), Shape(_TARGET_ROWS, sizes)
    own, of_target, by_edge = (
        _leaf(_FIRST, ("e", sizes)),
        _leaf(_FIRST + 1, ("v", sizes)),
        Shape(_SOURCE, sizes),
    )
    power = terms.unary(Op.EXP, own - of_target)
    sums = (terms.sink(Op.WRITE, 0, power), _by_target(Op.SCATTER_SUM, 1, power))
    formulas = [
        Formula(inputs[:-1], (by_node, by_node), (_by_target(Op.SCATTER_EXTREME, 0, own),)),
        Formula(inputs, (by_edge, by_node), sums, frozenset([0])),
        Formula(inputs, (by_edge,), (terms.sink(Op.WRITE, 0, own / of_target),)),
    ]
    return [Runner(formula, dtype) for formula in formulas]


def _node_counts(graph: Any) -> tuple[int, int]:
    source, target = graph.metagraph.find_edge(0)
    return graph.num_nodes(source), graph.num_nodes(target)


def _are_plain(graph: Any, given: list[tuple[str, Any]]) -> bool:
    """DGL has the errors for all else."""
    formats, first = graph.formats(), given[0][1]
    if graph.ctx != dgl.ndarray.cpu() or len(formats["created"] + formats["not created"]) < 3:
        return False
    counts = dict(zip("uve", (*_node_counts(graph), graph.num_edges(0)), strict=True))
    if not counts["e"] or internals.count_dispatch_modes():
        return False
    for where, x in given:
        is_alike = is_ordinary(x) and x.is_cpu and (x.dtype, x.dim()) == (first.dtype, first.dim())
        if not (
            is_alike and x.element_size() >= 4 and x.shape[:1] == (counts.get(where),) and x.numel()
        ):
            return False
    return all(
        len({*sizes} - {1}) <= 1 for sizes in zip(*(x.shape[1:] for _, x in given), strict=True)
    )


def _indices(graph: Any) -> list[Tensor]:
    source, target, _ = graph.edges(0, "eid")
    return [source, target, source.new_empty(_node_counts(graph)[1], 0)]


def _run(graph: Any, op: str, given: list[tuple[str, Any]], sums: bool) -> Tensor:
    operands = tuple((where, tuple(x.shape[1:])) for where, x in given)
    tensors = [x for _, x in given]
    if op == "div":  # DGL's backward reads only the reciprocal
        tensors[1] = spared(tensors[1])
    return _messages(op, operands, sums, tensors[0].dtype)([*_indices(graph), *tensors], {})[0]


def _used(op: str, left: tuple[str, Any], right: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [left] if op == "copy_lhs" else [right] if op == "copy_rhs" else [left, right]


def _neighbour_sums(graph: Any, x: Tensor, weight: Optional[Tensor]) -> Tensor:
    """On the compressed rows that DGL keeps, which is faster than a formula."""
    rowptr, col, edge_id = graph.adjacency_matrix_tensors(0, True, "csr")[2:]
    t_rowptr = t_col = None
    if weight is not None:
        weight = weight.flatten().index_select(0, edge_id) if len(edge_id) else weight.flatten()
    elif x.requires_grad and torch.is_grad_enabled():
        t_rowptr, t_col = graph.adjacency_matrix_tensors(0, False, "csr")[2:4]
    out = functional.propagate(
        x.reshape(len(x), -1), Edges(rowptr, col, t_rowptr, t_col, edge_weight=weight)
    )
    return reshaped(out, [len(out), *x.shape[1:]])


def _gspmm(dgls: Any, graph: Any, op: str, reduce: str, left: Any, right: Any) -> Tensor:
    given = _used(op, ("u", left), ("e", right))
    is_known = reduce == "sum" and op in (*_ARITHMETIC, "copy_lhs", "copy_rhs")
    if not (is_known and _are_plain(graph, given)):
        return dgls(graph, op, reduce, left, right)
    if op == "copy_lhs" or (op == "mul" and right.numel() == len(right)):
        return _neighbour_sums(graph, left, right if op == "mul" else None)
    return _run(graph, op, given, True)


def _gsddmm(dgls: Any, graph: Any, op: str, left: Any, right: Any, *where: str) -> Tensor:
    given = _used(op, *zip(where or "uv", (left, right), strict=True))
    is_known = op in (*_ARITHMETIC, "copy_lhs", "copy_rhs", "dot") and _are_plain(graph, given)
    if not is_known or (op == "dot" and (left.dim() < 2 or left.size(-1) != right.size(-1))):
        return dgls(graph, op, left, right, *where)
    return _run(graph, op, given, False)


def _edge_softmax(dgls: Any, graph: Any, logits: Any, eids: Any, norm_by: str) -> Tensor:
    if not (dgl.base.is_all(eids) and norm_by == "dst" and _are_plain(graph, [("e", logits)])):
        return dgls(graph, logits, eids=eids, norm_by=norm_by)
    indices = _indices(graph)
    maxima, powers, quotients = _softmax_passes(tuple(logits.shape[1:]), logits.dtype)
    most = maxima([*indices, logits.detach()], {})[0]
    return quotients([*indices, *powers([*indices, logits, most], {})], {})[0]


def patches() -> Iterator[Any]:
    yield mock.patch.object(structure, "while_captured", readable.opened)
    for home, ours in (("spmm", _gspmm), ("sddmm", _gsddmm), ("edge_softmax", _edge_softmax)):
        module, name = sys.modules[f"dgl.ops.{home}"], f"{ours.__name__[1:]}_internal"
        yield mock.patch.object(module, name, partial(ours, getattr(module, name)))
