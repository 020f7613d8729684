"""Run by `make test-stress`. They need 16 GiB and a few minutes."""

import gc
import os

import pytest
import torch
from support import messy_edges

import frontgi_torch
from benchmarks.measure import proc_bytes
from frontgi_torch import Graph, ops
from frontgi_torch.nn import GCNConv, GINConv, GravNetConv, SAGEConv, SGConv

pytestmark = pytest.mark.cpu_only


def test_more_than_2_to_the_31_feature_elements(strategy):
    nodes, width = 2**23 + 2**16, 256
    period = torch.randint(-4, 5, (1009, width)).bfloat16()  # small integers keep every sum exact
    x, weight = period[torch.arange(nodes) % 1009], torch.randint(-1, 2, (width, width)).bfloat16()
    assert x.numel() > 2**31
    mirror = torch.arange(nodes).flip(0)
    edges = frontgi_torch.functional.plain_edges(
        Graph.from_edge_index(torch.stack([mirror, mirror.flip(0)]))
    )
    rows = torch.cat([torch.arange(2000), torch.arange(nodes - 2000, nodes)])
    assert torch.equal(ops.aggregate(x, edges)[rows], x[mirror[rows]])
    if strategy == "nodes":  # slices would be joined in 8 GiB of float32
        expected = (x[mirror[rows]].float() @ weight.float().T).bfloat16()
        assert torch.equal(ops.aggregate_update(x, edges, ops.Dense(weight))[rows], expected)
        last = torch.zeros(nodes, 1, dtype=x.dtype).index_fill_(0, rows[-1], 1)
        assert torch.equal(torch.ops.frontgi.weight_gradient(last, x)[0], x[-1])
        dots = torch.ops.frontgi.edge_dot(x, x, edges.rowptr, edges.col, None, False)
        assert torch.equal(dots[rows], (x[rows].float() * x[mirror[rows]].float()).sum(1))


def test_ten_thousand_steps_on_changing_graphs_leak_nothing():
    gin = GINConv(torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU()), train_eps=True)
    convs = torch.nn.ModuleList(
        [GCNConv(16, 16), SAGEConv(16, 16, "max"), gin, SGConv(16, 16, K=2)]
    )
    gravnet = GravNetConv(16, 4, 3, 8, k=6)
    optimiser = torch.optim.Adam([*convs.parameters(), *gravnet.parameters()], 1e-4)

    def usage_after(steps):
        for _ in range(steps):
            nodes = int(torch.randint(50, 1500, ()))
            x, edge_index = torch.randn(nodes, 16), messy_edges(nodes)
            for conv in convs:
                x = conv(x, edge_index).tanh()
            optimiser.zero_grad()
            gravnet(x).square().mean().backward()
            optimiser.step()
            with pytest.raises(IndexError):
                convs[0](x[:1], edge_index)
        gc.collect()
        return proc_bytes("/proc/self/status", "VmRSS"), len(os.listdir("/proc/self/task"))

    (memory_before, threads_before), (memory, threads) = usage_after(1000), usage_after(10_000)
    print(f"resident memory grew by {(memory - memory_before) / 2**20:.1f} MiB")
    assert threads == threads_before
    assert memory - memory_before < 8 * 2**20
