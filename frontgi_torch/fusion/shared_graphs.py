"""One conversion of a graph for all the layers of a forward pass, and for their backward.

A version counter misses edits through NumPy or ``data``. So a conversion is kept beside a copy of the
indices that it was made from, and serves again only if they still equal that copy, element by element.
On a GPU that comparison makes the host wait, so a small graph is simply converted again.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import internals, ops
from frontgi_torch.graph import Graph, as_graph, plain_tensor, stated_size
from frontgi_torch.ops.cuda import may_wait
from frontgi_torch.ops.huge_pages import in_huge_pages, wants_huge_pages
from frontgi_torch.ops.library import native

_INDEX_TYPES = (torch.int32, torch.int64)

# A GPU sorts fewer indices than this in less time than its queue takes to refill after a wait.
_LEAST_IDS_WORTH_A_WAIT = 1 << 21


class _Kept(NamedTuple):
    owner: Any  # a weak reference, so that the graphs of a dynamic model do not pile up
    copies: list[Tensor]
    parts: tuple[Tensor, ...]


def _copy_of(ids: Tensor) -> Tensor:
    """The ids have been validated, so they fit."""
    if not wants_huge_pages(ids):
        return ids.to(torch.int32 if ids.is_cpu else ids.dtype, copy=True)
    return in_huge_pages(ids.new_empty((), dtype=torch.int32).expand_as(ids)).copy_(ids)


def _equals(ids: Tensor, copy: Tensor) -> bool:
    return native._same_ids(ids, copy) if ids.is_cpu else torch.equal(ids, copy)


class SharedGraphs:
    def __init__(self) -> None:
        self._kept: dict[Any, _Kept] = {}

    def _once(self, owner: Any, how: Any, ids: list[Tensor], make: Callable[[], Any]) -> Any:
        last = ids[-1]
        if not (last.is_cpu or (last.numel() >= _LEAST_IDS_WORTH_A_WAIT and may_wait(last))):
            return make()
        # What inference mode has made cannot be saved for backward.
        key = (id(owner), how, torch.is_inference_mode_enabled())
        kept = self._kept.get(key)
        if kept is None or kept.owner() is not owner or not all(map(_equals, ids, kept.copies)):
            self._kept = {k: other for k, other in self._kept.items() if other.owner() is not None}
            parts = make()
            kept = self._kept[key] = _Kept(weakref.ref(owner), list(map(_copy_of, ids)), parts)
        return kept.parts

    def graph(
        self,
        given: Any,
        sources: int,
        targets: Optional[int],
        weighted: bool,
        reverse: bool,
        picks: bool,
    ) -> Graph:
        """``as_graph``, and in training the transpose too.

        The result depends on the arguments alone, and not on what came before, since a checkpoint's
        second run must save the same tensors as its first.
        """
        trains = torch.is_grad_enabled()
        if not (isinstance(given, Tensor) and given.layout == torch.strided):
            graph = as_graph(given, sources, targets, weighted, reverse)
            if not trains or graph.t_rowptr.numel() > 0 or internals.in_transform():
                return graph
            # A matrix is by target already, and its values may be new, so only the transpose is kept.
            owner = given if isinstance(given, Tensor) else graph.col
            transpose = self._once(
                owner, sources, [graph.rowptr, graph.col], lambda: _transpose(graph, True)
            )
            return Graph._make((*graph[:4], *transpose, graph.sources))

        def convert() -> Graph:
            graph = as_graph(given, sources, targets, weighted, reverse)
            if not trains:
                return graph
            return Graph._make((*graph[:4], *_transpose(graph, weighted or picks), graph.sources))

        ids = plain_tensor(given)
        if type(ids) is not Tensor or ids.dtype not in _INDEX_TYPES or internals.in_transform():
            return as_graph(given, sources, targets, weighted, reverse)
        if targets is None and ids is given:
            targets = sources
        how = (
            ids.shape,
            stated_size(given),
            sources,
            targets,
            weighted,
            reverse,
            trains,
            trains and picks,
        )
        return self._once(given, how, [ids.flatten()], convert)


def _transpose(graph: Graph, with_position: bool) -> tuple[Tensor, ...]:
    return ops.transpose_csr(graph.rowptr, graph.col, graph.sources, with_position)
