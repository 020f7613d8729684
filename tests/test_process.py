"""The library is a guest in the process, and its bits do not depend on how it is run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import torch
from support import messy_edges, run_python, star_edges

import frontgi_torch
from frontgi_torch.nn import GCNConv, GINConv, SAGEConv, SGConv
from frontgi_torch.ops.core import cuda

ONE_DOMAIN_PER_CPU = ";".join(map(str, sorted(os.sched_getaffinity(0))))
LAYERS = {
    "gcn": lambda: GCNConv(70, 70),
    "gcn narrowing": lambda: GCNConv(70, 9),
    "sage max": lambda: SAGEConv(70, 80, aggr="max"),
    "gin": lambda: GINConv(torch.nn.Linear(70, 70), train_eps=True),
    "sgc": lambda: SGConv(70, 70, K=2),
}


def forward_and_backward(layer, x, edge_index, *weights):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, *weights)]
    out = layer(inputs[0], edge_index, *inputs[1:])
    with torch.no_grad():
        inference = layer(x, edge_index, *weights)
    return inference, out, *torch.autograd.grad(out, [*inputs, *layer.parameters()], out.detach())


@pytest.mark.parametrize(("name", "weighted"), [*((name, False) for name in LAYERS), ("gcn", True)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_same_bits_on_any_threads_strategy_and_domains(
    name, weighted, dtype, monkeypatch, set_threads
):
    edge_index = torch.cat([star_edges(10_000), messy_edges(10_001)], 1)
    weights = [torch.rand(edge_index.size(1), dtype=dtype)] * weighted
    arguments = (
        LAYERS[name]().to(dtype),
        torch.randn(10_001, 70, dtype=dtype),
        edge_index,
        *weights,
    )
    expected = forward_and_backward(*arguments)
    for threads, strategy, domains in product(
        [1, 2, 5], ["nodes", "features"], ["", ONE_DOMAIN_PER_CPU]
    ):
        if not cuda.is_on_gpu(edge_index):  # the emulator's stand-in for cuBLAS depends on them
            set_threads(threads)
        monkeypatch.setenv("FRONTGI_STRATEGY", strategy)
        monkeypatch.setenv("FRONTGI_DOMAINS", domains)
        torch.testing.assert_close(forward_and_backward(*arguments), expected, rtol=0, atol=0)


@pytest.mark.cpu_only
def test_affinity_and_environment_are_left_as_they_were(monkeypatch):
    monkeypatch.setenv("FRONTGI_DOMAINS", ONE_DOMAIN_PER_CPU)
    x, edge_index = torch.randn(100_000, 128), messy_edges(100_000)
    mask, environment = os.sched_getaffinity(0), subprocess.check_output("env")
    frontgi_torch.aggregate(x, edge_index)
    with pytest.raises(IndexError):
        frontgi_torch.aggregate(x[:-5], edge_index)
    assert all(
        os.sched_getaffinity(int(thread)) == mask for thread in os.listdir("/proc/self/task")
    )
    assert subprocess.check_output("env") == environment


@pytest.mark.cpu_only
def test_calls_from_several_python_threads():
    layer, edge_index = GCNConv(64, 64), messy_edges(5000)
    samples = list(torch.randn(8, 5000, 64))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: forward_and_backward(layer, x, edge_index), samples))
    torch.testing.assert_close(
        together, [forward_and_backward(layer, x, edge_index) for x in samples], rtol=0, atol=0
    )


@pytest.mark.cpu_only
def test_one_cpu_and_one_thread_are_obeyed_even_on_a_new_thread():
    code = """
import os, threading
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import torch, frontgi_torch
torch.set_num_threads(1)
x, edge_index = torch.ones(50_000, 64), torch.arange(50_000).expand(2, -1)

def work():
    threads = len(os.listdir("/proc/self/task"))
    out = frontgi_torch.aggregate(x, edge_index)
    print(len(os.listdir("/proc/self/task")) - threads, torch.equal(out, x), len(os.sched_getaffinity(0)))

threading.Thread(target=work).start()
"""
    assert run_python(code).split() == ["0", "True", "1"]


@pytest.mark.cpu_only
def test_importing_loads_neither_peer_and_the_layers_need_no_dgl():
    code = """
import sys
sys.modules["dgl"] = None
import frontgi_torch
print("torch_geometric" in sys.modules)
import frontgi_torch.nn
"""
    assert run_python(code).split() == ["False"]


@pytest.mark.cpu_only
def test_the_report_names_what_is_in_use(isa):
    report = subprocess.check_output([sys.executable, "-m", "frontgi_torch"], text=True)
    for part in (
        frontgi_torch.__version__,
        f"instruction set  {isa} ",
        "threads",
        "cache domains",
        "CUDA",
    ):
        assert part in report


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "name",
    [
        "FRONTGI_ISA",
        "FRONTGI_STRATEGY",
        "FRONTGI_DOMAINS",
        "FRONTGI_PIN",
        "FRONTGI_SLICE",
        "FRONTGI_PREFETCH",
    ],
)
def test_an_unknown_switch_value_is_an_error(name, monkeypatch):
    monkeypatch.setenv(name, "fastest")
    with pytest.raises(ValueError, match=f"{name} is 'fastest'"):
        frontgi_torch.aggregate(torch.ones(3, 2), torch.tensor([[0], [1]]))


@pytest.mark.cpu_only
def test_inference_adds_little_memory_beyond_its_output():
    code = """
import torch
from benchmarks.measure import timed_with_peak
from frontgi_torch.nn import GINConv, SAGEConv
from benchmarks.layer_sides import mlp
x, edge_index = torch.randn(200_000, 128), torch.randint(200_000, (2, 1_000_000))
for layer in (SAGEConv(128, 128), GINConv(mlp(128)).eval()):
    print(timed_with_peak(torch.no_grad()(lambda: layer(x, edge_index)), "cpu")[2] / x.nbytes)
"""
    ratios = [float(ratio) for ratio in run_python(code).split()]
    assert len(ratios) == 2
    assert all(0.9 < ratio < 1.25 for ratio in ratios)
