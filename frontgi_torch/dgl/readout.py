"""DGL's pooling over the graphs of a batch."""

from typing import Any

import dgl
import dgl.nn
import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.functional.by_row import reshaped
from frontgi_torch.ops.core import cuda


def _pooled(layer: Any, graph: Any, feat: Tensor, reduce: str) -> Tensor:
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(f"graph must be a DGLGraph, but it is {type(graph).__name__}")
    # DGL has its own errors for the rest.
    if (
        layer._hands_over(graph, feat)
        or len(graph.ntypes) > 1
        or feat.shape[:1] != structure.node_counts(graph)[:1]
    ):
        return layer._call_peer(graph, feat)
    counts = graph.batch_num_nodes()
    batch = torch.repeat_interleave(counts, output_size=feat.size(0))
    out = functional.readout(
        feat.unsqueeze(-1).flatten(1), batch, reduce, counts.size(0), cuda.is_eager_on_gpu(batch)
    )
    out = reshaped(out, [counts.size(0), *feat.shape[1:]])
    return out.masked_fill(out.isinf(), 0) if reduce == "max" else out


class SumPooling(DropIn, dgl.nn.SumPooling):
    """The sum over each graph's nodes."""

    def forward(self, graph: Any, feat: Tensor) -> Tensor:
        return _pooled(self, graph, feat, "sum")


class AvgPooling(DropIn, dgl.nn.AvgPooling):
    """The mean over each graph's nodes."""

    def forward(self, graph: Any, feat: Tensor) -> Tensor:
        return _pooled(self, graph, feat, "mean")


class MaxPooling(DropIn, dgl.nn.MaxPooling):
    """The maximum over each graph's nodes. As in DGL, an infinite one becomes 0."""

    def forward(self, graph: Any, feat: Tensor) -> Tensor:
        return _pooled(self, graph, feat, "max")
