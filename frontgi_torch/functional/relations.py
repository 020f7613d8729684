"""The maths of layers that have a weight for each relation.

A *pair* is a relation and a target that some edge has. Neighbours are reduced into pairs, each
relation's pairs are multiplied at once, and pairs are summed into targets. There are no more pairs than
edges, so nothing grows as nodes times relations.
"""

from typing import Any, List, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import aggregation, by_row
from frontgi_torch.graph import Graph, in_csr_order
from frontgi_torch.ops import Edges, standard
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.tracing import is_plain_call


class Pairs(NamedTuple):
    """In the order of their relations."""

    edges: Edges  # from the sources into the pairs
    relation: Tensor
    target: Tensor


def are_types(types: Any, count: int) -> bool:
    """Whether it is a vector of integers from 0 to below ``count``. A captured program cannot ask."""
    is_vector = (
        isinstance(types, Tensor) and types.dim() == 1 and types.dtype in (torch.int32, torch.int64)
    )
    return is_vector and (not is_plain_call() or bool(((types >= 0) & (types < count)).all()))


def mixed(weight: Tensor, shares: Optional[Tensor]) -> Tensor:
    """Each relation's weight. With ``shares``, it is a mixture of the bases in ``weight``."""
    return (
        weight
        if shares is None
        else (shares @ weight.flatten(1)).view([-1] + list(weight.shape[1:]))
    )


def pairs_of(
    graph: Graph, edge_type: Tensor, relations: int, reduce: str, edge_weight: Optional[Tensor]
) -> Pairs:
    """``edge_type`` and ``edge_weight`` are in the order of the given edges."""
    count = graph.col.size(0)
    relation = in_csr_order(graph, edge_type).long()
    # A stable sort by relation leaves each one's edges in the order of their targets.
    listed = torch.stack([torch.arange(count, device=relation.device), relation])
    order = ops.build_csr(listed, relation, relation.new_empty((relations, 0)), False, False)[1]
    relation = relation.index_select(0, order)
    target = standard.row_of_each(graph.rowptr, count).index_select(0, order)
    key = relation * graph.rowptr.size(0) + target
    first = (key.diff(prepend=key.new_full([1], -1)) != 0).nonzero()[:, 0]
    if edge_weight is not None:
        edge_weight = in_csr_order(graph, edge_weight).index_select(0, order)
    rowptr, col = torch.cat([first, first.new_full([1], count)]), graph.col.index_select(0, order)
    return Pairs(
        Edges(rowptr, col, None, None, None, reduce, edge_weight), relation[first], target[first]
    )


def _into_targets(by_pair: Tensor, pairs: Pairs, graph: Graph) -> Tensor:
    return aggregation.scatter(by_pair, pairs.target, graph.rowptr[1:], "sum")


def _multiplied_in_tiles(x: Tensor, graph: Graph, pairs: Pairs, weight: Tensor) -> Tensor:
    """One batched product, however many relations there are.

    Each relation's pairs are padded with empty ones to whole tiles of equal height, and each tile gets
    a copy of its relation's weight. The empty pairs go to a spare target.
    """
    count, relations, targets = len(pairs.relation), len(weight), graph.num_targets
    height = min(max(count // (16 * relations) * 8, 8), 1024)  # at most half a mean relation
    tiles = count // height + min(relations, count)
    sizes = standard.count_into(pairs.relation, relations)
    padding = -sizes % height
    place = standard.positions(count, sizes) + (padding.cumsum(0) - padding)[pairs.relation]
    ends = (sizes + padding).cumsum(0)[:-1]
    owner = torch.searchsorted(ends, standard.positions(tiles, ends) * height, right=True)

    rowptr = place.new_zeros(tiles * height + 1).scatter_(0, place + 1, pairs.edges.rowptr.diff())
    rows = aggregation.propagate(x, pairs.edges._replace(rowptr=rowptr.cumsum(0)))
    blocks = weight.unsqueeze(1) if weight.dim() == 3 else weight
    matrices = aggregation.gather(blocks.flatten(1), owner).view(tiles, *blocks.shape[1:])
    products = rows.view(tiles, height, *blocks.shape[1:3]).transpose(1, 2) @ matrices
    target = place.new_full([tiles * height], targets).scatter_(0, place, pairs.target)
    by_pair = products.transpose(1, 2).flatten(2).flatten(0, 1)
    return aggregation.scatter(by_pair, target, graph.rowptr, "sum")[:targets].clone()


def multiplied(x: Tensor, graph: Graph, pairs: Pairs, weight: Tensor) -> Tensor:
    """``weight`` is ``[relations, in, out]``, or ``[relations, blocks, in, out]`` for a block diagonal."""
    if cuda.is_on_gpu(x):
        return _multiplied_in_tiles(x, graph, pairs, weight)
    counts: List[int] = torch.bincount(pairs.relation, minlength=weight.size(0)).tolist()
    runs, matrices = aggregation.propagate(x, pairs.edges).split(counts), weight.unbind()
    products: List[Tensor] = []
    for relation in range(len(counts)):
        run, matrix = runs[relation], matrices[relation]
        if matrix.dim() == 3:
            blocks = torch.unflatten(run, 1, (matrix.size(0), matrix.size(1))).transpose(0, 1)
            products.append((blocks @ matrix).transpose(0, 1).flatten(1))
        elif run.size(0) >= 1024:  # fewer rows do not repay a call of ours
            products.append(by_row.linear(run, ops.Dense(matrix.t())))
        else:
            products.append(run @ matrix)
    return _into_targets(torch.cat(products), pairs, graph)


def one_at_a_time(
    x: Tensor, root: Tensor, edge_index: Tensor, edge_type: Tensor, weight: Tensor, reduce: str
) -> Tensor:
    """For a captured program, in which the sizes of the pairs cannot be known. ``x`` may hold ids."""
    outs: List[Tensor] = []
    for relation, matrix in enumerate(weight.unbind()):
        own = edge_index.index_select(1, (edge_type == relation).nonzero()[:, 0])
        rowptr, col, _ = ops.build_csr(own, x, root, False, False)
        edges = Edges(rowptr, col, None, None, None, reduce)
        if not x.is_floating_point():
            outs.append(aggregation.propagate(matrix[x], edges))
        elif matrix.dim() == 3:
            blocks = standard.split_columns(aggregation.propagate(x, edges), matrix.size(0))
            outs.append((blocks.transpose(0, 1) @ matrix).transpose(0, 1).flatten(1))
        else:
            outs.append(aggregation.propagate(x, edges) @ matrix)
        outs = [outs[0] + outs[1]] if relation > 0 else outs
    return outs[0]


def looked_up(
    ids: Tensor, graph: Graph, pairs: Pairs, weight: Tensor, shares: Optional[Tensor]
) -> Tensor:
    """For sources that have ids in place of features. With ``shares``, ``weight`` holds the bases."""
    edges = pairs.edges
    rows = ids.index_select(0, edges.col)
    if shares is not None and not ops.is_linear(edges):
        weight, shares = mixed(weight, shares), None
    if shares is None:
        relation = pairs.relation.index_select(0, standard.row_of_each(edges.rowptr, rows.size(0)))
        table = Edges(
            edges.rowptr, relation * weight.size(1) + rows, None, None, None, edges.reduce
        )
        return _into_targets(aggregation.propagate(weight.flatten(0, 1), table), pairs, graph)
    table, bases = Edges(edges.rowptr, rows, None, None, None, edges.reduce), weight.unbind()
    of_pairs = shares.index_select(0, pairs.relation).t().unsqueeze(2).unbind()
    out = aggregation.propagate(bases[0], table) * of_pairs[0]
    for basis in range(1, len(bases)):
        out = torch.addcmul(out, aggregation.propagate(bases[basis], table), of_pairs[basis])
    return _into_targets(out, pairs, graph)
