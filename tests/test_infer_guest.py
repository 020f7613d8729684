"""``infer`` leaves the model and the process as it found them."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_near, messy_edges
from test_infer import NODES, WIDTH, Net, plain
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch_geometric.data import Data

from frontgi_torch import conversion_report, convert, infer
from frontgi_torch.nn import GCNConv, SGConv


class Remembering(nn.Module):
    """Takes a Data, and keeps what it computes."""

    def __init__(self):
        super().__init__()
        self.conv, self.memo = GCNConv(WIDTH, 3, cached=True), {"seen": []}
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, data):
        self.calls += 1
        self.last = self.memo.setdefault("h", self.conv(data.x, data.edge_index))
        self.memo["seen"].append(self.last)
        return self.last


def test_a_model_keeps_nothing_and_its_own_cache_counts():
    data, model = Data(x=torch.randn(NODES, WIDTH), edge_index=messy_edges(NODES)), Remembering()
    seen, before = model.memo["seen"], infer(model, data.x, data, nodes=[3])
    assert (model.memo, seen, model.calls, type(data.x)) == ({"seen": []}, [], 0, torch.Tensor)
    assert not hasattr(model, "last") and model.conv._cached_edge_index is None
    assert_near(before, plain(model, data)[[3]])
    assert_near(infer(model, 0 * data.x, data, nodes=[3]), before)


def test_a_stand_in_that_a_hook_keeps_cannot_be_used():
    layer, kept, x = GCNConv(WIDTH, WIDTH), [], torch.randn(NODES, WIDTH)
    layer.register_forward_hook(lambda module, args, out: kept.append(out))
    infer(layer, x, messy_edges(NODES))
    with pytest.raises(RuntimeError, match="has no values"):
        kept[0] + 1
    with pytest.raises(ValueError, match="an earlier call"):
        infer([lambda h: kept[0].view(NODES, -1)], x, None)


def branching_on_the_graph(h, edge_index):
    return h if (edge_index[0] == edge_index[1]).any() else -h


def scaled_through_numpy(h, edge_index):
    degrees = np.bincount(edge_index[1].cpu().numpy(), minlength=len(h))
    return h * torch.from_numpy(degrees).to(h)[:, None]


def printing(h, edge_index):
    print(h.shape)
    return h


@pytest.mark.parametrize("after", [branching_on_the_graph, scaled_through_numpy, printing])
def test_python_that_capture_cannot_read_is_recorded(after):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GCNConv(WIDTH, 3)

        def forward(self, x, edge_index):
            return after(self.conv(x, edge_index), edge_index)

    model = convert(Model(), capture=True).eval()
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    expected = plain(model, x, edge_index)
    assert "Dynamo cannot read it" in conversion_report(model).capture
    assert_near(infer(model, x, edge_index, nodes=[3, 5]), expected[[3, 5]])


def test_modes_come_back_through_train():
    lora = pytest.importorskip("loralib")
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    layer, adapter, frozen = GCNConv(WIDTH, 8), lora.Linear(8, 8, r=2), nn.BatchNorm1d(8)
    nn.init.normal_(adapter.lora_B)
    model = nn.Sequential(layer, adapter, frozen.eval())
    before = copy.deepcopy(model)
    actual = infer(model, x, edge_index)
    assert [part.training for part in model] == [True, True, False]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    adapter(layer(x, edge_index)).sum().backward()
    assert adapter.lora_A.grad.any()
    assert_near(actual, plain(before[1:], plain(layer, x, edge_index)))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_parts_are_recorded_and_stay_compiled(fullgraph):
    runs = []

    def counting(graph, inputs):
        return lambda *args: (runs.append(1), graph(*args))[1]

    torch.compiler.reset()
    model = Net(torch.compile(lambda h, x: h.sin() + x, backend=counting, fullgraph=fullgraph))
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    for calls in (1, 2):
        assert_near(infer(model, x, edge_index), plain(model, x, edge_index))
        assert len(runs) == calls


@pytest.mark.cpu_only
def test_calls_that_overlap_change_nothing_global():
    entered, may_leave = ([threading.Event(), threading.Event()] for _ in range(2))
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)

    def call(turn):
        waiting = Net(lambda h, x: (entered[turn].set(), may_leave[turn].wait(60), h)[2])
        return infer(waiting, x, edge_index)

    def is_compiled():
        torch.compiler.reset()
        return torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")(
            x * 0
        ).all()

    with ThreadPoolExecutor(2) as pool:
        calls = [(pool.submit(call, turn), entered[turn].wait(60))[0] for turn in range(2)]
        compiled_meanwhile = is_compiled()
        for turn in range(2):
            may_leave[turn].set()
            calls[turn].result()
    assert compiled_meanwhile and is_compiled() and not is_in_torch_dispatch_mode()


@pytest.mark.cpu_only
def test_threads_may_share_a_model():
    model = nn.Sequential(SGConv(WIDTH, 8, cached=True), nn.Dropout())
    inputs, edge_index = torch.randn(8, NODES, WIDTH), messy_edges(NODES)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: infer(model, x, edge_index), inputs))
    assert all(module.training for module in model.modules())
    for x, actual in zip(inputs, results, strict=True):
        assert_near(actual, plain(copy.deepcopy(model[0]), x, edge_index))


@pytest.mark.cpu_only
def test_dgl_blocks_and_message_passing():
    dgl = pytest.importorskip("dgl")
    from frontgi_torch.dgl import SAGEConv

    class OverBlocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([SAGEConv(WIDTH, 8, "mean"), SAGEConv(8, 3, "pool")])

        def forward(self, blocks, x):
            for layer, block in zip(self.layers, blocks, strict=True):
                x = layer(block, (x, x[: block.num_dst_nodes()])).relu()
            return x

    def passing(h):
        with graph.local_scope():
            graph.ndata["h"] = h
            graph.update_all(dgl.function.copy_u("h", "m"), dgl.function.sum("m", "h"))
            return graph.ndata["h"]

    graph = dgl.graph(tuple(messy_edges(NODES)), num_nodes=NODES)
    model, x = OverBlocks(), torch.randn(NODES, WIDTH)
    with pytest.raises(ValueError, match=r"pass \[graph\] \*"):
        infer(model, x, graph)
    assert_near(infer(model, x, [graph] * 2), plain(model, [graph] * 2, x))
    with pytest.raises(ValueError, match=r"^model "):
        infer([passing], x, graph)
