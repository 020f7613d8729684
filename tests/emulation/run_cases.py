"""Runs the device cases on the emulated kernels, and prints what each launched as JSON.

Arguments: the library, and the order of threads. It needs AddressSanitizer preloaded.
"""

import ctypes
import json
import sys

import torch
from brute_force import low_rank
from device_cases import CASES, Redirect
from support import messy_edges

import frontgi_torch
from frontgi_torch import Graph, functional
from frontgi_torch.nn import GATConv
from frontgi_torch.ops.library import native

library = ctypes.CDLL(sys.argv[1])
library.take_events.restype = ctypes.c_char_p
library.set_thread_order(["forward", "backward", "shuffled"].index(sys.argv[2]))
CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)


def emulated():
    return Redirect(lambda op, args: op.redispatch(CUDA, *args))


def events_of(function):
    library.take_events()
    function()
    return library.take_events().decode().split()


def training_step(graph):
    x, weight = (
        torch.randn(50, 8, requires_grad=True),
        torch.rand(graph.num_edges, requires_grad=True),
    )
    dense = functional.Dense(torch.randn(8, 8, requires_grad=True))
    for edges in (functional.gcn_edges(graph), functional.gcn_edges(graph, weight, reduce="max")):
        functional.gcn(x, edges, dense).sum().backward()
    GATConv(8, 4, 2, edge_dim=1)(x, graph, weight).sum().backward()


torch.manual_seed(0)
report = {case.__name__: sorted(set(events_of(lambda: case(emulated)))) for case in CASES}

graph, x, batch = (
    Graph.from_edge_index(messy_edges(50), 50),
    low_rank(1500, 12),
    torch.arange(60) % 2,
)
calls = {
    "layer": lambda: training_step(graph),
    "conversion": lambda: Graph.from_edge_index(messy_edges(50), 50, transpose=False),
    "select_knn": lambda: frontgi_torch.select_knn(x[:60], 3, batch=batch, method="pca"),
    "knn_graph": lambda: frontgi_torch.knn_graph(x[:60], 3, batch),
    "radius_graph": lambda: frontgi_torch.radius_graph(x[:60], 1.0, batch),
}
on_cpu = native._search_statistics(x, None, 8, "pca")[0]
with emulated():
    report["waits"] = {name: events_of(call).count("wait") for name, call in calls.items()}
    report["candidates"] = [
        native._search_statistics(x, None, 8, "pca")[0] / len(x),
        on_cpu / len(x),
    ]
print(json.dumps(report))
