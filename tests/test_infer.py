"""``infer`` gives what the plain forward pass gives, or refuses."""

import errno
import mmap
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from support import ROOT, assert_near, messy_edges, run_python, star_edges
from torch import nn

from frontgi_torch import Graph, convert, infer
from frontgi_torch.inference import stores
from frontgi_torch.nn import GCNConv, GINConv, GravNetConv, SAGEConv, SGConv

NODES, WIDTH, SMALL = 1500, 24, 2**20


class Net(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.second, self.between = GCNConv(WIDTH, WIDTH), SAGEConv(WIDTH, 5), between

    def forward(self, x, edge_index):
        return self.second(self.between(self.first(x, edge_index), x), edge_index)


def residual_in_place(h, x):
    h += x
    return (
        F.dropout(h.relu_(), training=False).view(h.size(0), 2, -1).flip(1).flatten(1).to(x.device)
    )


def stacked_and_assigned(h, x):
    h[:, 0], h[h < 0] = 2, 0
    return torch.stack([h, x]).mean(0)


def with_trained_norms(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.running_mean.normal_()
            module.running_var.uniform_(0.5, 2)
    return model


def per_node_gate():
    gate = torch.rand(NODES, 1)
    return Net(lambda h, x: h * gate)


MODELS = {
    "GCN": lambda: pyg.GCN(WIDTH, 32, 3, 5, dropout=0.5, norm="batch_norm"),
    "GCN against the flow": lambda: pyg.GCN(WIDTH, 32, 2, flow="target_to_source"),
    "GCN max": lambda: pyg.GCN(WIDTH, 32, 2, aggr="max", jk="max"),
    "GCN mean cached": lambda: pyg.GCN(WIDTH, 32, 2, aggr="mean", cached=True),
    "SAGE": lambda: pyg.GraphSAGE(WIDTH, 32, 3, 5, jk="cat", normalize=True),
    "SAGE min": lambda: pyg.GraphSAGE(WIDTH, 8, 2, aggr="min", project=True, act="gelu"),
    "SAGE lstm": lambda: pyg.GraphSAGE(WIDTH, 8, 2, jk="lstm"),
    "GIN": lambda: pyg.GIN(WIDTH, 32, 2, 5, norm="batch_norm", train_eps=True, eps=0.3),
    "layer norm": lambda: pyg.GCN(WIDTH, 32, 2, norm="layer_norm", norm_kwargs={"mode": "node"}),
    "SGC": lambda: SGConv(WIDTH, 30, K=3),
    "SGC cached": lambda: SGConv(WIDTH, 5, K=2, cached=True),
    "Sequential": lambda: pyg.Sequential(
        "x, edge_index",
        [(pyg.GCNConv(WIDTH, 9), "x, edge_index -> x"), nn.ReLU(True), nn.LogSoftmax(1)],
    ),
    "own module": lambda: Net(residual_in_place),
    "stacked and assigned": lambda: Net(stacked_and_assigned),
    "per-node constant": per_node_gate,
}


def plain(model, *inputs):
    with torch.no_grad():
        return model.eval()(*inputs)


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("budget", [None, SMALL])
def test_it_gives_the_forward_pass(make, budget):
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    model = with_trained_norms(convert(make()))
    chosen = torch.tensor([7, NODES - 1, 3, 7])
    whole = infer(model, x, edge_index, memory_budget=budget)
    some = infer(model, x, edge_index, nodes=chosen, memory_budget=budget)
    assert all(module.training for module in model.modules())
    expected = plain(model, x, edge_index)
    assert_near(whole, expected, 64)
    assert_near(some, expected[chosen], 256)


@pytest.mark.parametrize("form", ["edge_index", "Graph", "adj_t"])
def test_a_list_of_layers_on_any_weighted_graph(form):
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    weight = torch.rand(edge_index.size(1))
    arguments = {
        "edge_index": (edge_index, weight),
        "Graph": (Graph.from_edge_index(edge_index, NODES), weight),
        "adj_t": (
            torch.sparse_coo_tensor(edge_index.flip(0), weight, (NODES, NODES)).to_sparse_csr(),
        ),
    }[form]
    first, second = GCNConv(WIDTH, 30, improved=True), SGConv(30, 4, K=2)
    expected = plain(second, plain(first, x, *arguments).tanh(), *arguments)
    assert_near(infer([first, torch.tanh, second], x, *arguments, memory_budget=SMALL), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes_and_inference_mode(dtype, tmp_path):
    x, edge_index = torch.randn(NODES, WIDTH, dtype=dtype), messy_edges(NODES)
    model = convert(pyg.GIN(WIDTH, 16, 2)).to(dtype)
    with torch.inference_mode():
        actual = infer(model, x.clone(), edge_index, out=tmp_path / "out.npy", memory_budget=SMALL)
    assert_near(actual.to(x), plain(model, x, edge_index), 32)


@pytest.mark.parametrize("name", ["GCN", "GIN", "SAGE lstm", "own module"])
def test_autocast(name, device):
    x, edge_index, model = torch.randn(NODES, WIDTH), messy_edges(NODES), convert(MODELS[name]())
    with torch.autocast(device, torch.bfloat16):
        actual, expected = infer(model, x, edge_index), plain(model, x, edge_index)
    assert actual.dtype == expected.dtype
    assert_near(actual.bfloat16(), expected, 32)  # a float32 result has been through bfloat16


def test_node_types_through_an_embedding():
    x, edge_index = torch.randint(9, (NODES,)), messy_edges(NODES)
    embedding, layer = nn.Embedding(9, 8), SAGEConv(8, 8)
    actual = infer(
        nn.Sequential(embedding, layer), x.cpu().numpy(), edge_index, memory_budget=SMALL
    )
    assert_near(actual, plain(layer, embedding(x), edge_index))


def test_only_the_receptive_field_is_read():
    chain = torch.stack([torch.arange(NODES - 1), torch.arange(1, NODES)])
    x, model, rows = torch.randn(NODES, WIDTH), Net(torch.add), []
    expected = plain(model, x, chain)[[500]]
    x[:498] = x[501:] = torch.nan
    with pytest.MonkeyPatch.context() as patch:
        append = stores.InMemory.append
        patch.setattr(stores.InMemory, "append", lambda *a: (rows.append(len(a[1])), append(*a)))
        assert_near(infer(model, x, chain, nodes=[500]), expected)
    assert max(rows) <= 3


def test_a_hub_whose_neighbours_exceed_the_budget():
    x, edge_index, layer = torch.randn(8001, 64), star_edges(8000), GCNConv(64, 64)
    assert_near(infer(layer, x, edge_index, memory_budget=SMALL), plain(layer, x, edge_index), 64)


@pytest.mark.parametrize("budget", [None, SMALL])
@pytest.mark.parametrize("nodes", [0, 1, 2, 3, 7, WIDTH])
def test_tiny_graphs_and_no_chosen_nodes(nodes, budget, tmp_path):
    x, edge_index = torch.randn(nodes, WIDTH), torch.randint(max(nodes, 1), (2, 2 * nodes))
    model = Net(residual_in_place) if nodes else Net(torch.add)
    expected = plain(model, x, edge_index)
    assert_near(infer(model, x, edge_index, memory_budget=budget), expected)
    none = infer(model, x, edge_index, nodes=[], memory_budget=budget, out=tmp_path / "none.npy")
    assert none.shape == (0, 5)


def test_weights_go_to_the_layers_that_take_them():
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    weight, first, second = torch.rand(edge_index.size(1)), GCNConv(WIDTH, 5), SAGEConv(5, 5)
    expected = plain(second, plain(first, x, edge_index, weight), edge_index)
    named = pyg.Sequential("x, e, w", [(first, "x, e, w -> x"), (second, "x, e -> x")])
    compiled = [torch.compile(first), torch.compile(second)]
    for model in ([first, second], compiled, named, [named, torch.clone], torch.compile(named)):
        actual = infer(model, x, edge_index, weight, nodes=np.arange(5)[::-1])
        assert_near(actual, expected[:5].flip(0))
    layer = SAGEConv(WIDTH, 5)
    for model in (layer, [layer], Net(torch.add), convert(pyg.GraphSAGE(WIDTH, 5, 2))):
        with pytest.raises(ValueError, match="nothing in model takes it"):
            infer(model, x, edge_index, weight)


@pytest.mark.cpu_only
def test_bad_arguments(tmp_path):
    x, edge_index, layer = torch.randn(NODES, WIDTH), messy_edges(NODES), GCNConv(WIDTH, 3)
    np.savez(tmp_path / "x.npz", x=x.cpu())
    np.save(tmp_path / "cut.npy", x.cpu())
    os.truncate(tmp_path / "cut.npy", 1000)
    gravnet = GravNetConv(WIDTH, 3, 2, 2, 3)
    graph_norm = convert(pyg.GCN(WIDTH, 8, 2, norm="graph_norm"))
    for arguments, error, text in [
        ({"model": pyg.GCN(WIDTH, 8, 2)}, ValueError, "call frontgi_torch.convert"),
        ({"model": pyg.EdgeCNN(WIDTH, 8, 2)}, ValueError, "EdgeConv that is not swapped"),
        ({"model": SAGEConv(WIDTH, 8, aggr="std")}, ValueError, "calls reduce_messages"),
        ({"model": graph_norm}, ValueError, "model cannot be run on blocks"),
        ({"model": [lambda x: gravnet(x)]}, ValueError, "select_knn"),
        ({"model": torch.jit.script(layer)}, TypeError, "model must be an eager module"),
        ({"model": GINConv(nn.Linear(3, 3))}, ValueError, "cannot be multiplied with 24"),
        ({"model": GCNConv(-1, 3)}, ValueError, "model has lazy parameters"),
        ({"x": x[None]}, ValueError, "x must be dense"),
        ({"x": x[:5]}, IndexError, "source index"),
        ({"x": tmp_path / "x.npz"}, ValueError, "not a whole .npy file"),
        ({"x": tmp_path / "cut.npy"}, ValueError, "not a whole .npy file"),
        ({"nodes": [NODES]}, IndexError, f"nodes has node {NODES}"),
        ({"nodes": torch.ones(NODES).byte()}, ValueError, "nodes is uint8"),
        ({"memory_budget": "1GB"}, ValueError, "memory_budget is in bytes"),
        ({"memory_budget": 512}, ValueError, "memory_budget is in bytes"),
        ({"out": tmp_path / "missing/out.npy"}, FileNotFoundError, "out needs the folder"),
        ({"out": tmp_path}, IsADirectoryError, "out must name a file"),
    ]:
        with pytest.raises(error, match=text):
            infer(**{"model": layer, "x": x, "graph": edge_index} | arguments)


SAVED = {
    "plain": lambda array: array,
    "Fortran order": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype("f8"),
    "float16": lambda array: array.astype("f2"),
}


@pytest.mark.parametrize("dress", SAVED.values(), ids=SAVED)
def test_files_in_and_out(dress, tmp_path):
    x, edge_index, model = (
        torch.randn(NODES, WIDTH).half().float(),
        messy_edges(NODES),
        Net(torch.add),
    )
    path, expected = tmp_path / "x.npy", plain(model, x, edge_index).cpu()
    np.save(path, dress(x.cpu().numpy()))
    assert_near(infer(model, np.load(path, "r"), edge_index, memory_budget=SMALL).cpu(), expected)
    assert_near(infer(model, str(path), edge_index, out=tmp_path / "out.npy"), expected)
    assert_near(torch.from_numpy(np.load(tmp_path / "out.npy")), expected)
    assert sorted(os.listdir(tmp_path)) == ["out.npy", "x.npy"]


def over(mapping):
    return np.ndarray((NODES, WIDTH), "f4", buffer=mapping)


MAPPINGS = {
    "anonymous": lambda file: over(mmap.mmap(-1, 4 * NODES * WIDTH, flags=mmap.MAP_PRIVATE)),
    "copy on write": lambda file: over(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)),
    "private": lambda file: over(mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE)),
    "memoryview": lambda file: over(memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE))),
    "private memmap": lambda file: np.memmap(file, "f4", "c", shape=(NODES, WIDTH)),
    "view of a memmap": lambda file: over(np.memmap(file, "f4", "c")).view(np.memmap),
    "shared memmap": lambda file: np.memmap(file, "f4", "r+", shape=(NODES, WIDTH)),
}


@pytest.mark.parametrize("make", MAPPINGS.values(), ids=MAPPINGS)
def test_edits_to_a_mapping_are_kept(make, tmp_path):
    (tmp_path / "x").write_bytes(bytes(4 * NODES * WIDTH))
    with open(tmp_path / "x", "r+b") as file:
        x, edge_index, layer = make(file), messy_edges(NODES), GCNConv(WIDTH, 30)
    x += 1
    x.flags.writeable = False
    actual = infer(layer, x, edge_index, memory_budget=SMALL)
    assert_near(actual, plain(layer, torch.ones(NODES, WIDTH), edge_index))
    assert x.min() == 1


def test_out_is_never_an_input(tmp_path):
    path, edge_index, layer = tmp_path / "x y.npy", messy_edges(NODES), GCNConv(WIDTH, WIDTH)
    earlier = infer(layer, torch.randn(NODES, WIDTH), edge_index, out=path)
    (tmp_path / "soft.npy").symlink_to(path)
    (tmp_path / "hard.npy").hardlink_to(path)
    before, mapped = path.read_bytes(), np.load(path, "r")
    for x in (path, tmp_path / "hard.npy", mapped, np.asarray(mapped)[::-1], earlier, earlier[:]):
        for out in tmp_path.iterdir():
            with pytest.raises(ValueError, match="holds the input x"):
                infer(layer, x, edge_index, out=out)
    with pytest.raises(ValueError, match="holds the input edge_weight"):
        infer(layer, earlier.clone(), edge_index, earlier.view(-1)[: edge_index.size(1)], out=path)
    assert path.read_bytes() == before
    infer(layer, earlier.clone(), edge_index, out=path)
    assert path.read_bytes() != before


def test_out_must_be_a_regular_file_that_may_be_written(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "pipe")
    (tmp_path / "kept").write_text("earlier")
    (tmp_path / "kept").chmod(0o444)
    (tmp_path / "closed").mkdir(0o555)
    for name, error, text in [
        ("pipe", ValueError, "not a regular file"),
        ("link", ValueError, "not a regular file"),
        ("kept", PermissionError, "write-protected"),
        ("closed/out.npy", PermissionError, "write-protected"),
    ]:
        with pytest.raises(error, match=f"^out .*{text}"):
            infer([pytest.fail], torch.ones(3, 2), None, out=tmp_path / name)
    assert (tmp_path / "link").is_fifo()
    assert (tmp_path / "kept").read_text() == "earlier"


def test_the_progress_bar_reaches_its_end(capsys):
    infer(GCNConv(WIDTH, 3), torch.randn(NODES, WIDTH), messy_edges(NODES), progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
@pytest.mark.parametrize("writes_allowed", [2, -1])
def test_a_failure_keeps_the_earlier_result(error, writes_allowed, tmp_path, monkeypatch):
    out, writes, bytes_of = tmp_path / "out.npy", [], stores.bytes_of
    arguments = (GCNConv(WIDTH, 64), torch.randn(NODES, WIDTH), messy_edges(NODES))
    monkeypatch.setattr(stores, "bytes_of", lambda block: (writes.append(1), bytes_of(block))[1])
    infer(*arguments, out=out, memory_budget=SMALL)
    earlier, left = out.read_bytes(), iter(range(writes_allowed % len(writes), -1, -1))

    def failing(block):
        if next(left) == 0:
            raise error
        return bytes_of(block + 1)

    monkeypatch.setattr(stores, "bytes_of", failing)
    with pytest.raises(type(error)):
        infer(*arguments, out=out, memory_budget=SMALL)
    assert out.read_bytes() == earlier
    assert os.listdir(tmp_path) == ["out.npy"]


@pytest.mark.cpu_only
def test_a_real_write_error_and_a_kill_leave_nothing_behind(tmp_path):
    code = """
import os, resource, signal, sys, torch, frontgi_torch
from frontgi_torch.inference import stores
run = lambda: frontgi_torch.infer(
    [torch.relu], torch.ones(20_000, 64), None, out=sys.argv[1], memory_budget=2**20)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
try:
    run()
except OSError as error:
    print(error.errno, flush=True)
append = stores.Spilled.append
stores.Spilled.append = lambda *a: (append(*a), os.kill(os.getpid(), signal.SIGKILL))
run()
"""
    (tmp_path / "out.npy").write_text("earlier")
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "out.npy"], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.returncode) == ([str(errno.EFBIG)], -signal.SIGKILL)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.npy", "earlier")]


@pytest.mark.cpu_only
def test_features_four_times_the_budget_stay_within_it(tmp_path):
    code = """
import sys, numpy as np, torch, frontgi_torch
from benchmarks.measure import timed_with_peak
from frontgi_torch.nn import GCNConv, SAGEConv
x, out = sys.argv[1] + "/x.npy", sys.argv[1] + "/out.npy"
np.save(x, np.ones((2**17, 512), "f4"))
edge_index = torch.cat([torch.randint(2**17, (2, 2**17)), torch.arange(2**17) * torch.tensor([[1], [0]])], 1)
model, graph = [SAGEConv(512, 512), GCNConv(512, 8)], frontgi_torch.Graph.from_edge_index(edge_index)
frontgi_torch.infer(model, torch.ones(9, 512), edge_index[:, :0])  # torch imports more on first use
run = lambda: frontgi_torch.infer(model, x, graph, out=out, memory_budget=2**26)
print(timed_with_peak(run, "cpu")[2])
"""
    assert 2**22 < int(run_python(code, tmp_path)) < 2**26
