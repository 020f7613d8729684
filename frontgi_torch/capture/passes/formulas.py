"""Replaces the calls of a region by formulas, in as few passes over the edges as their order allows.

A *sink* is a scatter, or a value that something else needs in memory. Each formula runs as late as its
first sink allows, and also serves the other sinks that are ready by then.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx

from frontgi_torch.capture.passes import nodes, row_wise, spelling
from frontgi_torch.capture.passes.nodes import insert, value_of
from frontgi_torch.capture.passes.regions import Region, is_split
from frontgi_torch.functional import formulas
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Formula, Op, Shape, Term
from frontgi_torch.ops.spared import spared

#: Storing a value and reading it back takes about as long as so many passes over it in the cache.
_STORING = 14


def _varies(among: Iterable[fx.Node]) -> bool:
    return any(value_of(node).requires_grad for node in among)


class _Inputs:
    """The terms and the inputs of one formula."""

    def __init__(self, rewriter: "_Rewriter", computed: set[fx.Node], anchor: fx.Node) -> None:
        self._rewriter, self._computed = rewriter, computed
        self.places: dict[Any, int] = {(anchor, None): 0}
        self.shapes = [Shape(0)]
        #: By the place of an index: a tensor with the rows that it names, and whether it wraps.
        self.indexed: dict[int, tuple[fx.Node, bool]] = {}
        self.terms: dict[fx.Node, Term] = {}
        self._user = anchor

    def add(self, node: fx.Node) -> None:
        self._user = node
        is_scatter = node.target is formulas.scattered
        self.terms[node] = self.rows(node.args[0]) if is_scatter else row_wise.term_of(node, self)  # type: ignore[arg-type]

    def rows(self, node: fx.Node) -> Term:
        if node in self._computed and self._rewriter.region.computes(node, self._user):
            return self.terms[node]
        return terms.term(
            Op.READ, math.prod(row_wise.sizes_of(node)), tensor=self.place(node, Op.READ)
        )

    def place(self, node: fx.Node, kind: Any) -> int:
        place = self.places.setdefault((node, kind), len(self.shapes))
        if place == len(self.shapes):
            is_shared = kind in (Op.SHARED, Op.PRODUCT)
            sizes = row_wise.sizes_of(node, 0 if is_shared else 1) if isinstance(kind, Op) else ()
            self.shapes.append(Shape(-1 if is_shared else place, tuple(sizes)))
        return place

    def index(self, gather: spelling.Gather, scatters: bool = False) -> int:
        place = self.place(gather.ids, (str(value_of(gather.x).size(0)), gather.wraps))
        if scatters or value_of(gather.x).requires_grad:
            self.indexed[place] = gather.x, gather.wraps
        return place


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.region = graph, Region(graph)
        self.members, self.ends = self.region.members, nodes.inputs_and_outputs(graph)
        self.is_stored: dict[fx.Node, fx.Node] = {}  # each sink's result, once it has run
        self.served: set[fx.Node] = set()
        self._shared: dict[Any, Any] = {}

    def _is_reusable(self, node: fx.Node) -> bool:
        return not (self.region.outside_users(node) and nodes.is_changed_later(node))

    def _cone(self, sinks: list[fx.Node]) -> tuple[set[fx.Node], set[fx.Node]]:
        """The members that these compute, and the nodes that they read."""
        computed, read, left = set(sinks), set(), list(sinks)
        while left:
            node = left.pop()
            read |= set(self.members[node].tensors)
            for operand in self.members[node].operands:
                is_stored = operand in self.is_stored and self._is_reusable(operand)
                if is_stored or not self.region.computes(operand, node):
                    read.add(operand)
                elif operand not in computed:
                    computed.add(operand)
                    left.append(operand)
        return computed, read

    def _is_costly(self, node: fx.Node) -> bool:
        cost = sum(self.members[each].cost for each in self._cone([node])[0])
        return cost > _STORING * math.prod(row_wise.sizes_of(node))

    def _deadline(self, sink: fx.Node) -> fx.Node:
        """The first node that must come after it."""
        users, node = {*self.region.outside_users(sink)}, sink.next
        users |= {
            user for user in sink.users if is_split(user) and not users.isdisjoint(user.users)
        }
        while node not in users and node.op != "output" and not nodes.is_switch(node):
            node = node.next
        return node

    def _group(self, first: fx.Node, waiting: dict[fx.Node, fx.Node]) -> list[fx.Node]:
        """With the sinks that are ready by its deadline, and share some work with it."""
        group, (computed, _) = [first], self._cone([first])
        for sink in waiting:
            if sink is first or self.region.segment[sink] != self.region.segment[first]:
                continue
            own, read = self._cone([sink])
            is_ready = all(each < waiting[first] and each not in waiting for each in read)
            # Results whose autograd graphs are apart may each have a backward pass of their own.
            is_apart = _varies([sink]) and _varies(group) and not _varies(computed & own)
            if is_ready and not computed.isdisjoint(own) and not is_apart:
                group, computed = [*group, sink], computed | own
        return group

    def _worth_storing(self, group: list[fx.Node], waiting: Any) -> list[fx.Node]:
        """The costly values of this formula that later ones need."""
        computed = self._cone(group)[0]
        found: list[fx.Node] = []
        later = [
            user
            for user in self._cone([s for s in waiting if s not in group])[0]
            if user not in computed
        ]
        for node in sorted(
            {each for user in later for each in self.members[user].operands} & computed
        ):
            while self.members[node].is_view and self.members[node].operands[0] in computed:
                node = self.members[node].operands[0]
            is_new = (
                node not in (*group, *found) and node not in self.is_stored and node not in waiting
            )
            if is_new and not self.members[node].is_view and self._is_costly(node):
                found.append(node)
        return found

    def _once(self, function: Any, args: tuple[Any, ...], value: Any, segment: int) -> fx.Node:
        if (key := (function, args, segment)) not in self._shared:
            self._shared[key] = insert(self.graph, function, args, value)
        return self._shared[key]

    def _argument(self, node: fx.Node, kind: Any, is_saved: bool, segment: int) -> fx.Node:
        """Torch's backward might not have read it, so the user may change it once the call is over."""
        value, node = value_of(node), self.is_stored.get(node, node)
        if is_saved and kind is not None and nodes.escapes(value, self.ends):
            return self._once(spared, (node,), torch.empty_like(value), segment)
        return node

    def _emit(self, sinks: list[fx.Node], before: fx.Node) -> None:
        computed, segment = self._cone(sinks)[0], self.region.segment[sinks[0]]
        first = self.members[min(computed)]
        inputs = _Inputs(self, computed, first.ids or first.operands[0])
        for node in sorted(computed):
            inputs.add(node)
        results: list[Shape] = []
        steps, kept = [], set()
        for sink in sinks:
            sizes, at = tuple(row_wise.sizes_of(sink)), len(results)
            if sink.target is formulas.scattered:
                _, ids, rows, name = sink.args
                index = inputs.index(spelling.Gather(rows, ids, False), True)  # type: ignore[arg-type]
                op = Op.SCATTER_SUM if name == "sum" else Op.SCATTER_EXTREME
                sign = {"sum": 0.0, "max": 1.0, "min": -1.0}[name]  # type: ignore[index]
                steps.append(
                    terms.sink(op, at, inputs.terms[sink], other=index, count=0, alpha=sign)
                )
                results += [Shape(inputs.place(rows, None), sizes)] * (1 if name == "sum" else 2)  # type: ignore[arg-type]
            else:
                steps.append(terms.sink(Op.WRITE, at, inputs.terms[sink]))
                results.append(Shape(0, sizes))
                is_ours = self._is_reusable(sink) and not nodes.escapes(value_of(sink), self.ends)
                kept |= {at} if is_ours and self._is_costly(sink) else set()
        formula = Formula(tuple(inputs.shapes), tuple(results), tuple(steps), frozenset(kept))

        value = value_of(sinks[0])
        indexed = inputs.indexed if cuda.is_on_gpu(value) else {}
        needs = {at for (node, _), at in inputs.places.items() if value_of(node).requires_grad}
        function, saved = formulas.prepared(formula, value.dtype, [*indexed], needs)
        with self.graph.inserting_before(before):
            args = [
                self._argument(node, kind, at in saved and at not in inputs.indexed, segment)
                for (node, kind), at in inputs.places.items()
            ]
            for place, (rows, wraps) in indexed.items():
                ids, count = args[place], self.is_stored.get(rows, rows)
                key = (formulas.grouped, ids, str(value_of(rows).size(0)), wraps)
                if key not in self._shared:
                    self._shared[key] = insert(
                        self.graph, formulas.grouped, (ids, count, wraps), ()
                    )
                args.append(self._shared[key])
            out = insert(self.graph, function, tuple(args), [*map(value_of, sinks)])
            out.meta["rewrites"] = {
                n.meta["layer"] for n in sinks if n.target is formulas.scattered
            }
            for sink, step in zip(sinks, steps, strict=True):
                result = insert(self.graph, operator.getitem, (out, step.tensor), value_of(sink))
                self.is_stored.setdefault(sink, result)
        self.served |= computed

    def _erase_members(self) -> None:
        views = [node for node in self.served if self.members[node].is_view]
        staying = {node for node in views if self.region.outside_users(node)}
        for node in sorted(self.served - staying, reverse=True):
            nodes.erase_unused(self.graph, [*filter(is_split, node.users)])
            if node in self.is_stored:
                node.replace_all_uses_with(
                    result := self.is_stored[node], lambda user: user > result
                )
            if node.users:
                with self.graph.inserting_before(node):
                    given = (
                        self._as_long_as(node),
                        tuple(row_wise.sizes_of(node)),
                        value_of(node).dtype,
                    )
                    node.replace_all_uses_with(insert(self.graph, hollow, given, value_of(node)))
            self.graph.erase_node(node)

    def _as_long_as(self, node: fx.Node) -> fx.Node:
        member = self.members[node]
        return (
            member.tensors[1]
            if node.target is formulas.scattered
            else member.ids or member.operands[0]
        )

    def run(self) -> None:
        sinks = [node for node, member in self.members.items() if not member.is_view]
        sinks = [n for n in sinks if n.target is formulas.scattered or self.region.outside_users(n)]
        waiting = dict(
            sorted({sink: self._deadline(sink) for sink in sinks}.items(), key=lambda p: p[::-1])
        )
        while waiting:
            first = next(iter(waiting))
            group = self._group(first, waiting)
            self._emit([*group, *self._worth_storing(group, waiting)], waiting[first])
            waiting = {sink: deadline for sink, deadline in waiting.items() if sink not in group}
        self._erase_members()


def hollow(rows: Tensor, sizes: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor without memory and of a fused value's shape, for code that reads only that."""
    return torch.empty((), dtype=dtype, device=rows.device).expand(rows.size(0), *sizes)


def rewrite(graph: fx.Graph) -> None:
    _Rewriter(graph).run()
