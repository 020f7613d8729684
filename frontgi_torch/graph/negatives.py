"""Random pairs of nodes that no edge joins."""

import operator
from typing import Optional, Union

import torch
from torch import Tensor

from frontgi_torch.graph import node_counts, plain_tensor, require_tensor
from frontgi_torch.ops.core.internals import outside_dynamo
from frontgi_torch.ops.core.library import native


def next_key() -> int:
    """From torch's generator, which a loader seeds differently in each worker and epoch."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


@outside_dynamo
def negative_sampling(
    edge_index: Tensor,
    num_nodes: Union[int, tuple[int, int], None] = None,
    num_neg_samples: Union[int, float, None] = None,
    method: str = "sparse",
    force_undirected: bool = False,
) -> Tensor:
    """Distinct pairs ``[2, samples]`` that are not in ``edge_index``, drawn from torch's generator.

    There are fewer than asked for only if no more exist.

    Args:
        edge_index: the edges.
        num_nodes: the node count, or the counts of sources and targets of a bipartite graph. In any
            other graph, no pair is a loop.
        num_neg_samples: a count, or a float that multiplies the edge count. By default, that count.
        method: ``"sparse"`` or ``"dense"``, as in PyG. Here the graph's density decides.
        force_undirected: each pair comes in both directions, and neither is an edge.
    """
    require_tensor("edge_index", edge_index)
    if method not in ("sparse", "dense"):
        raise ValueError(f"method is {method!r}; expected 'sparse' or 'dense'")
    is_bipartite = isinstance(num_nodes, (tuple, list))
    sources, targets = map(operator.index, node_counts(edge_index, num_nodes))
    if not is_bipartite:
        sources = targets = max(sources, targets)
    share: Optional[float] = 1.0 if num_neg_samples is None else num_neg_samples
    wanted = int(share * edge_index.size(-1)) if isinstance(share, float) else operator.index(share)  # type: ignore[arg-type]
    is_undirected = force_undirected and not is_bipartite
    options = (is_bipartite, is_undirected, wanted // 2 if is_undirected else wanted, next_key())
    pairs = native._sample_negatives(plain_tensor(edge_index).cpu(), sources, targets, *options)
    return (torch.cat([pairs, pairs.flip(0)], 1) if is_undirected else pairs).to(edge_index.device)
