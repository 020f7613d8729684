"""DGL's kNN graphs. The search is exact whichever ``algorithm`` is named."""

import warnings
from typing import Sequence

import dgl
import dgl.nn
import torch
from dgl import DGLError, DGLGraph
from dgl.base import DGLWarning
from torch import Tensor

from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.points import neighbours

_ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")


def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: Sequence[int],
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> DGLGraph:
    """A batch with one graph for each run of ``segs[i]`` points, with edges from each point's nearest."""
    if algorithm not in _ALGORITHMS:
        raise DGLError(f"algorithm is '{algorithm}'; expected one of {_ALGORITHMS}")
    if dist.lower() not in ("euclidean", "cosine"):
        raise DGLError(f"dist is '{dist}'; expected 'euclidean' or 'cosine'")
    if k + exclude_self <= 0:
        raise DGLError(f"k must be positive, but it is {k}")
    lengths = torch.as_tensor(segs, dtype=torch.int64, device="cpu")
    if len(x) == 0 or lengths.sum() != len(x) or lengths.min() <= 0:
        raise DGLError(f"segs must be positive and add up to the {len(x)} points of x")
    if k + exclude_self > lengths.min():
        warnings.warn(
            f"k is cut to fit the smallest segment, of {int(lengths.min())} points",
            DGLWarning,
            stacklevel=2,
        )
        k = int(lengths.min()) - exclude_self
    if dist.lower() == "cosine":
        x = x if x.is_floating_point() else x.double()
        x = x / (x.norm(dim=1, keepdim=True) + 1e-5)

    lengths = lengths.to(x.device)
    batch = torch.repeat_interleave(lengths, output_size=len(x))
    edge_index = (
        neighbours.knn_graph(x, k, batch, not exclude_self) if k > 0 else batch.new_empty(2, 0)
    )
    graph = dgl.graph(tuple(edge_index), num_nodes=len(x))
    graph.set_batch_num_nodes(lengths)
    graph.set_batch_num_edges(k * lengths)
    return graph


def knn_graph(
    x: Tensor,
    k: int,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> DGLGraph:
    """The graph of ``[points, dimensions]``, or the batch of ``[clouds, points, dimensions]``."""
    segs = [x.size(1)] * x.size(0) if x.dim() == 3 else [x.size(0)]
    return segmented_knn_graph(x.flatten(0, -2), k, segs, algorithm, dist, exclude_self)


class KNNGraph(DropIn, dgl.nn.KNNGraph):
    """:func:`knn_graph` as a module."""

    def forward(
        self,
        x: Tensor,
        algorithm: str = "bruteforce-blas",
        dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> DGLGraph:
        if self._is_patched():
            return self._peer.forward(self._itself(), x, algorithm, dist, exclude_self)
        return knn_graph(x, self.k, algorithm, dist, exclude_self)


class SegmentedKNNGraph(DropIn, dgl.nn.SegmentedKNNGraph):
    """:func:`segmented_knn_graph` as a module."""

    def forward(
        self,
        x: Tensor,
        segs: Sequence[int],
        algorithm: str = "bruteforce-blas",
        dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> DGLGraph:
        if self._is_patched():
            return self._peer.forward(self._itself(), x, segs, algorithm, dist, exclude_self)
        return segmented_knn_graph(x, self.k, segs, algorithm, dist, exclude_self)
