"""Counts the launches, sorts and waits of whole models with an H100's limits, and prints them as JSON.

Each of torch's operators counts as one launch. It needs the environment that
``emulation`` describes.
"""

import json
from functools import partial

import torch
import torch_geometric.nn as pyg
from support import messy_edges
from torch.profiler import ProfilerActivity, profile

import frontgi_torch
from emulation import emulated, library, take_events
from frontgi_torch.graph import shared


def launches_a_kernel(name):
    """Views and allocations do not, and a composite leaves it to its parts."""
    if (
        not name.startswith("aten::")
        or "empty" in name
        or name.endswith(("_unsafe_view", "resize_"))
    ):
        return False
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
    overloads = [getattr(packet, overload) for overload in packet.overloads()]
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    usual = getattr(packet, "default", overloads[0])
    return not (
        usual.is_view
        or (usual._name in DISPATCHED and usual.has_kernel_for_dispatch_key(composite))
    )


DISPATCHED = set(torch._C._dispatch_get_all_op_names())


def kernels_under(event):
    if event.name == "aten::_local_scalar_dense":
        return ["wait"]
    if launches_a_kernel(event.name):
        return [event.name]
    return [name for child in event.cpu_children for name in kernels_under(child)]


def work_of(function):
    """Our launches, sorts and waits, and then torch's."""
    function()
    take_events()
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        function()
    roots = [event for event in profiler.events() if event.cpu_parent is None]
    return take_events() + [name for event in roots for name in kernels_under(event)]


def training(model, *inputs):
    model = frontgi_torch.convert(model)
    grad = torch.ones_like(model(*inputs))
    return work_of(lambda: torch.autograd.grad(model(*inputs), [*model.parameters()], grad))


def gin_on_molecules():
    batch = torch.arange(32).repeat_interleave(26)
    atom = torch.arange(len(batch))
    bonds = torch.stack([atom, batch * 26 + (atom + 1) % 26])
    edge_index = torch.cat([bonds, bonds.flip(0)], 1)
    return training(pyg.GIN(9, 64, 5, norm="batch_norm"), torch.randn(len(atom), 9), edge_index)


def relations(count):
    edge_index = messy_edges(200, edges=2000)
    types = torch.randint(count, edge_index.shape[1:])
    return training(pyg.RGCNConv(8, 8, count), torch.randn(200, 8), edge_index, types)


def large_graph(is_sorted):
    edge_index = messy_edges(3000, edges=20_000)
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
    if is_sorted:
        edge_index = edge_index[:, (edge_index[0] * 3000 + edge_index[1]).argsort()]
    shared.LEAST_EDGES_WORTH_A_WAIT = 40_000
    model = pyg.GCN(4, 4, 3)
    model.register_forward_pre_hook(lambda _, given: (given[0], given[1].clone()))  # a new batch
    return training(model, torch.randn(3000, 4), edge_index)


def pooling():
    x, batch = torch.randn(40_000, 2), torch.arange(40_000) // 100
    return work_of(lambda: frontgi_torch.nn.global_add_pool(x, batch))


def epilogue():
    x = torch.randn(9000, 16, requires_grad=True)
    norm = frontgi_torch.ops.Norm("batch", *torch.ones(2, 16, requires_grad=True))

    def step():
        out = frontgi_torch.ops.epilogue(x, norm, "relu", 0.0, None)[0]
        torch.autograd.grad(out, x, out)

    return work_of(step)


def attention(cls):
    graph = frontgi_torch.Graph.from_edge_index(messy_edges(200), 200)
    return training(cls(8, 8, 2), torch.randn(200, 8), graph)


def gravnet(points):
    x, batch = torch.randn(points, 4), torch.arange(points) * 2 // points
    layer = frontgi_torch.nn.GravNetConv(4, 4, 2, 2, 2)
    return training(layer, x, batch)


def search(events, points):
    x, splits = torch.randn(events * points, 2), torch.arange(events + 1) * points
    return work_of(lambda: frontgi_torch.select_knn(x, 2, splits, method="axes"))


library().set_full_size(True)
torch.manual_seed(0)
with emulated():
    report = {
        "gin": gin_on_molecules(),
        "3 relations": relations(3),
        "90 relations": relations(90),
        "unsorted": large_graph(False),
        "sorted": large_graph(True),
        "pooling": pooling(),
        "epilogue": epilogue(),
        "gat": attention(pyg.GATConv),
        "gatv2": attention(pyg.GATv2Conv),
        "transformer": attention(pyg.TransformerConv),
        "gravnet": gravnet(600),
        "small events": search(2, 1000),
        "wide points": work_of(partial(frontgi_torch.select_knn, torch.randn(100, 256), 16)),
        "large event": search(1, 20_000),
    }
print(json.dumps(report))
