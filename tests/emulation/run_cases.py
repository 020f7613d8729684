"""Runs the device cases on the emulated kernels, and prints what each launched as JSON.

Its argument is the order of threads. It needs the environment that ``emulation`` describes.
"""

import json
import sys

import torch
from brute_force import low_rank
from device_cases import BAD_GRAPHS, CASES
from support import messy_edges, star_edges

import frontgi_torch
from emulation import ORDERS, emulated, library, take_events
from frontgi_torch import Graph, functional
from frontgi_torch.nn import GATConv, SAGEConv
from frontgi_torch.ops.core.library import native


def events_of(function):
    take_events()
    function()
    return take_events()


def error_of(function):
    try:
        with emulated():
            function()
    except RuntimeError as error:
        return str(error)
    return "no error"


def training_step(graph, count):
    x, weight = torch.randn(50, 8, requires_grad=True), torch.rand(count, requires_grad=True)
    dense = functional.Dense(torch.randn(8, 8, requires_grad=True))
    if isinstance(graph, Graph):
        for reduce in ("sum", "max"):
            edges = functional.gcn_edges(graph, weight, reduce=reduce)
            functional.gcn(x, edges, dense).sum().backward()
    GATConv(8, 4, 2, edge_dim=1)(x, graph, weight).sum().backward()
    SAGEConv(8, 8, flow="target_to_source")(x, graph).sum().backward()


library().set_thread_order(ORDERS.index(sys.argv[1]))
torch.manual_seed(0)
report = {case.__name__: sorted(set(events_of(lambda: case(emulated)))) for case in CASES}
report["errors"] = {name: error_of(call) for name, call in BAD_GRAPHS.items()}

edge_index, x, batch = messy_edges(50), low_rank(1500, 12), torch.arange(60) % 2
one_way, count = Graph.from_edge_index(edge_index, 50, transpose=False), edge_index.size(1)
calls = {
    "layers on a Graph": lambda: training_step(one_way, count),
    "layers on edge_index": lambda: training_step(edge_index, count),
    "select_knn": lambda: frontgi_torch.select_knn(x[:60], 3, batch=batch, method="pca"),
    "knn_graph": lambda: frontgi_torch.knn_graph(x[:60], 3, batch),
    "radius_graph": lambda: frontgi_torch.radius_graph(x[:60], 1.0, batch),
}
on_cpu = native._search_statistics(x, None, 8, "pca")[0]
CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)


def measured_by_brute_force(x, method="brute"):
    return native._search_statistics.default.redispatch(CUDA, x, None, 8, method)[0] / len(x)


report["candidates"] = [measured_by_brute_force(x, "pca"), on_cpu / len(x)]
report["unfiltered"] = measured_by_brute_force(torch.randn(400, 32) + 100)
with emulated():
    report["waits"] = {name: events_of(call).count("wait") for name, call in calls.items()}
    report["small layer"] = events_of(lambda: frontgi_torch.aggregate(x[:50], one_way))
    star = Graph.from_edge_index(star_edges(200_000), transpose=False)
    total = frontgi_torch.aggregate(torch.full((200_001, 1), 0.1), star)[0]
    report["error of a hub"] = abs(total.item() / 20_000 - 1)
    for name, edges in {"short rows": messy_edges(1500), "a long row": star_edges(1499)}.items():
        prepared = Graph.from_edge_index(edges, 1500)
        report[name] = events_of(lambda: frontgi_torch.aggregate(x, prepared))
print(json.dumps(report))
