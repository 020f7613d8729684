"""Graphs, float64 references and probes that several test files use."""

import contextlib
import subprocess
import sys
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from frontgi_torch import Graph, ops

ROOT = Path(__file__).parents[1]
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


def messy_edges(sources, targets=None, edges=None):
    """A directed graph with loops, repeated loops, duplicates and isolated nodes, in no order."""
    targets = sources if targets is None else targets
    count = 4 * targets if edges is None else edges
    pairs = torch.stack(
        [torch.randint(sources - 1, (count,)), torch.randint(targets - 2, (count,))]
    )
    loops = torch.tensor([[0, 1, 1], [0, 1, 1]])
    edge_index = torch.cat([pairs, pairs[:, :3], loops], 1)
    return edge_index[:, torch.randperm(edge_index.size(1))]


def star_edges(leaves):
    """Node 0 receives from every leaf, and sends to every leaf."""
    leaf = torch.arange(1, leaves + 1)
    inward = torch.stack([leaf, torch.zeros_like(leaf)])
    return torch.cat([inward, inward.flip(0)], 1)


def csr_edges(edge_index, size, **fields):
    graph = Graph.from_edge_index(edge_index, size)
    return ops.Edges(
        graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position, **fields
    )


def reference_aggregate(x, edges, root=None, root_scale=None, bias=None, activation="none"):
    """``ops.aggregate`` in float64, from torch's own operators."""
    x = x.double()
    targets = edges.rowptr.numel() - 1
    source, target = edges.col.long(), torch.repeat_interleave(edges.rowptr.diff().long())
    weight = x.new_ones(source.numel()) if edges.edge_weight is None else edges.edge_weight.double()
    if edges.loop_weight is not None:
        kept, own = source != target, torch.arange(targets)
        source, target = torch.cat([source[kept], own]), torch.cat([target[kept], own])
        weight = torch.cat([weight[kept], edges.loop_weight.double()])
    if edges.source_scale is not None:
        weight = weight * edges.source_scale[source]
    messages = weight[:, None] * x[source]
    reduce = {"max": "amax", "min": "amin"}.get(edges.reduce, edges.reduce)
    index = target[:, None].expand_as(messages)
    out = x.new_zeros(targets, x.size(1)).scatter_reduce(
        0, index, messages, reduce, include_self=False
    )
    if edges.target_scale is not None:
        out = out * edges.target_scale[:, None]
    if root_scale is not None:
        out = out + root_scale[:, None].double() * (x if root is None else root)
    out = out if bias is None else out + bias
    return out.relu() if activation == "relu" else out


def reference_update(x, dense, root=None, root_weight=None):
    out = x.double() @ dense.weight.double().T
    out = out if root is None else out + root.double() @ root_weight.double().T
    out = out if dense.bias is None else out + dense.bias
    return out.relu() if dense.activation == "relu" else out


def assert_near(actual, expected, roundings=16):
    """Equal within some roundings of the largest value, since sums cancel."""
    assert actual.shape == expected.shape
    if actual.element_size() == 2:
        roundings = max(roundings // 8, 1)  # the sums themselves are float32
    finite = expected.detach().nan_to_num(0, 0, 0).abs()
    scale = max(finite.max().item(), 1e-3) if finite.numel() else 0
    tolerance = roundings * torch.finfo(actual.dtype).eps * scale
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=tolerance, equal_nan=True
    )


@contextlib.contextmanager
def operators_run():
    """Yields a set that holds, afterwards, the name of every operator that ran."""
    names = set()
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        yield names
    names.update(event.name.replace("frontgi_direct::", "frontgi::") for event in profiler.events())


def run_python(code, *args, **options):
    """Runs it in a new interpreter and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=ROOT,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


GPU_ONLY = {"_with_tasks", "_column_sums", "_attend", "_attend_backward", "_gravnet_backward"}
PRIVATE_ON_GPU = GPU_ONLY | {"_convert_graph", "_epilogue", "_epilogue_backward", "_formula"}


def public_operators():
    names = torch._C._dispatch_get_all_op_names()
    return {name for name in names if name.startswith("frontgi::") and "::_" not in name}
