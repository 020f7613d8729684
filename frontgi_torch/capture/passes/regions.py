"""Finds the calls that formulas can take the place of: those that follow a gather row by row, and
those that only they use."""

import math
from dataclasses import dataclass, field
from typing import Any, Optional, cast

from torch import fx

from frontgi_torch.capture import internals
from frontgi_torch.capture.passes import nodes, row_wise, spelling
from frontgi_torch.capture.passes.nodes import value_of
from frontgi_torch.functional.formulas import scattered
from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Op, Term


@dataclass
class Member:
    """What one call takes, which ``row_wise`` tells it."""

    operands: list[fx.Node] = field(default_factory=list)  # with a row for each edge
    tensors: list[fx.Node] = field(default_factory=list)  # any others
    ids: Optional[fx.Node] = None
    is_view: bool = False
    cost: int = 0  # in elements for each edge, without its operands'

    def rows(self, node: fx.Node) -> Term:
        self.operands.append(node)
        return terms.term(Op.READ, math.prod(row_wise.sizes_of(node)))

    def place(self, node: fx.Node, op: Op) -> int:
        self.tensors.append(node)
        return 0

    def index(self, gather: spelling.Gather) -> int:
        self.ids = gather.ids
        return self.place(gather.ids, Op.GATHER)


def _cost_of(step: Term) -> int:
    """Four multiply-adds of a product take about as long as a pass takes for one element."""
    return (
        step.width * step.a.width // 4
        if step.op == Op.PRODUCT
        else step.width * (step.op != Op.READ)
    )


def _described(node: fx.Node) -> Optional[Member]:
    member = Member()
    try:
        member.cost = sum(map(_cost_of, terms.in_order([row_wise.term_of(node, member)])))
    except row_wise.NotRowWise:
        return None
    is_alias = any(
        internals.share_memory(value_of(node), value_of(each)) for each in member.operands
    )
    member.is_view = is_alias and not spelling.is_in_place(node)
    return member if member.is_view or nodes.is_dense(value_of(node)) else None


def is_split(node: fx.Node) -> bool:
    return spelling.name_of(node) in ("split", "chunk", "unbind")


def _users(node: fx.Node) -> list[fx.Node]:
    """A node's users. A split is not computed, so its pieces count in its place."""
    found = []
    for user in spelling.value_users(node):
        found += [*user.users] if is_split(user) and user.users else [user]
    return found


class Region:
    def __init__(self, graph: fx.Graph) -> None:
        self.members: dict[fx.Node, Member] = {}
        #: The count of the switches before each node. No formula crosses one.
        self.segment: dict[fx.Node, int] = {}
        switches = 0
        for node in graph.nodes:
            self.segment[node] = switches = switches + nodes.is_switch(node)
        for node in graph.nodes:
            self._follow(node)
        for node in reversed(graph.nodes):
            self._drop_if_pointless(node)
        for node in reversed(graph.nodes):
            self._take_if_only_ours(node)

    def computes(self, operand: fx.Node, user: fx.Node) -> bool:
        """Whether the user's formula computes this operand, where it would otherwise read it."""
        member = self.members.get(user)
        if (
            operand not in self.members
            or member is None
            or self.segment[operand] != self.segment[user]
        ):
            return False
        is_rows = operand in member.operands and operand not in member.tensors
        return is_rows and operand.target is not scattered and nodes.is_as_made(operand, user)

    def outside_users(self, node: fx.Node) -> list[fx.Node]:
        """Those that need it in memory. A view that has any is one itself."""
        return [
            user
            for user in _users(node)
            if not self.computes(node, user)
            or (self.members[user].is_view and self.outside_users(user))
        ]

    def _admit(self, node: fx.Node, member: Member) -> bool:
        """A formula may run later than its calls did, so nothing may change what it reads."""
        self.members[node] = member
        read = [each for each in member.operands if not self.computes(each, node)]
        fits = all(nodes.is_final(each, node) for each in (*read, *member.tensors))
        if fits and spelling.is_in_place(node):
            changed: Any = node.args[0]
            earlier = [user for user in _users(changed) if user is not node]
            fits = changed not in read and all(self.computes(changed, user) for user in earlier)
            fits = fits and not any(self.members[each].is_view for each in (changed, *earlier))
        if not fits:
            del self.members[node]
        return fits

    def _follow(self, node: fx.Node) -> None:
        if node.target is scattered:
            sent, ids, rows = cast(list[fx.Node], node.args[:3])
            width = math.prod(map(int, value_of(node).shape[1:]))
            if nodes.has_formulas(value_of(node)) and 0 < width <= row_wise.MOST_COLUMNS:
                self._admit(node, Member([sent], [ids, rows], ids))
            return
        # Backward would keep, and perhaps copy, all of a table of which it needs a few rows.
        gather = spelling.gather_of(node)
        if gather and nodes.usual_rows(gather.x) > 2 * nodes.usual_rows(node):
            return
        sources = [*node.all_input_nodes, *nodes.ancestors(node.all_input_nodes[:1], 1)]
        if gather or any(each in self.members for each in sources):
            if (member := _described(node)) and self._admit(node, member):
                if not (member.ids or any(self.computes(each, node) for each in member.operands)):
                    del self.members[node]

    def _drop_if_pointless(self, node: fx.Node) -> None:
        """Leaves to torch a gather that is only stored and has no backward, which is as fast there."""
        member = self.members.get(node)
        if (
            member
            and node.target is not scattered
            and not any(self.computes(node, u) for u in _users(node))
        ):
            is_lone = member.ids is not None and not value_of(node).requires_grad
            if is_lone or member.is_view or not _users(node):
                del self.members[node]

    def _take_if_only_ours(self, node: fx.Node) -> None:
        users = _users(node)
        if (
            node in self.members
            or not users
            or spelling.is_in_place(node)
            or spelling.gather_of(node)
        ):
            return
        takers = [self.members.get(user) for user in users]
        if all(taker and node in taker.operands for taker in takers):
            # What only a scatter takes is left to the passes for dense layers, as in pooling.
            if any(user.target is not scattered for user in users) and (member := _described(node)):
                if self._admit(node, member) and self.outside_users(node):
                    del self.members[node]
