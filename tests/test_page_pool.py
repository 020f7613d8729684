"""The pages of large dead tensors are used again, and the system can always have them."""

import re
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg
from support import run_python
from torch import nn

import frontgi_torch
from frontgi_torch import ops
from frontgi_torch.ops import Dense
from frontgi_torch.ops.core.library import native

pytestmark = pytest.mark.cpu_only

ROWS, MIB = 150_000, 2**20


@pytest.fixture(autouse=True)
def empty_pool():
    native._release_idle_pages()
    yield
    native._release_idle_pages()


def gradient(rows=ROWS, value=1.0):
    x = torch.zeros(rows, 64, requires_grad=True)
    out = ops.update(x, Dense(torch.ones(1, 64)))
    return torch.autograd.grad(out, x, torch.full_like(out, value))[0]


def reclaimable_bytes():
    return 1024 * int(
        re.search(r"LazyFree:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]
    )


def test_a_dead_gradient_gives_its_pages_to_the_next_and_a_live_one_does_not():
    first = gradient()
    address, view = first.data_ptr(), first[5:]
    del first
    second = gradient(value=2.0)
    assert second.data_ptr() != address and view.eq(1).all()
    del view
    third = gradient(ROWS - 9000, 3.0)
    assert third.data_ptr() == address and third.eq(3).all() and second.eq(2).all()


def test_idle_pages_are_the_systems_and_never_more_than_were_in_use():
    for rows in range(ROWS, 3 * ROWS, 40_000):
        size = gradient(rows).nbytes
        assert size - 4 * MIB <= reclaimable_bytes() <= size + 4 * MIB
    native._release_idle_pages()
    assert reclaimable_bytes() < MIB


def test_it_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("FRONTGI_REUSE", "0")
    assert gradient().untyped_storage().resizable()


def test_a_layers_result_can_be_freed_as_reversible_layers_do():
    x, edge_index = torch.randn(ROWS, 64), torch.randint(ROWS, (2, ROWS))
    for layer in pyg.GCNConv(64, 60), pyg.SGConv(64, 64, 2), pyg.GINConv(torch.nn.Identity()):
        frontgi_torch.convert(layer)(x, edge_index).untyped_storage().resize_(0)
        assert layer(x.requires_grad_(), edge_index).untyped_storage().resizable()


@pytest.mark.parametrize("ending", [[], [nn.ReLU(True)], [nn.BatchNorm1d(64), nn.Dropout(0.0)]])
def test_a_networks_values_are_pooled_unless_a_user_can_see_them(ending):
    x, edge_index = torch.randn(ROWS, 64), torch.randint(ROWS, (2, ROWS))
    seen, saved, watched = [], [], nn.ReLU()
    watched.register_forward_hook(lambda module, inputs, out: seen.append(inputs[0]))
    first, second, third = (nn.Linear(64, 64) for _ in range(3))
    network = nn.Sequential(first, nn.BatchNorm1d(64), nn.ReLU(), second, watched, third, *ending)
    seen.append(frontgi_torch.convert(pyg.GINConv(network))(x, edge_index))
    assert [value.untyped_storage().resizable() for value in seen] == [True, True]
    node = seen[-1].grad_fn
    while node is not None:
        saved += [value for value in getattr(node, "saved_tensors", ()) if value is not None]
        node = node.next_functions[0][0]
    in_pool = {value.data_ptr() for value in saved if not value.untyped_storage().resizable()}
    assert len(in_pool) == 3  # the aggregate, and the norm's input and output


def test_a_gradient_can_be_saved_shared_and_outlive_the_interpreter(tmp_path):
    code = """
import os, sys, torch
from frontgi_torch import ops
x = torch.zeros(150_000, 64, requires_grad=True)
ops.update(x, ops.Dense(torch.ones(1, 64))).sum().backward()
torch.save(x.grad, sys.argv[1])
if os.fork() == 0:
    x.grad = None
    os._exit(0)
os.wait()
print(torch.load(sys.argv[1]).equal(x.grad), x.grad.clone().share_memory_().eq(1).all().item())
"""
    assert run_python(code, tmp_path / "grad.pt") == "True True\n"


def test_a_large_layer_under_autocast_gives_what_torchs_casts_give(monkeypatch):
    layer = frontgi_torch.convert(pyg.GCNConv(128, 128, normalize=False))
    x, edge_index = torch.randn(ROWS, 128, requires_grad=True), torch.randint(ROWS, (2, ROWS))

    def results():
        with torch.autocast("cpu"):
            out = layer(x, edge_index).mul_(2)
        first = torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]
        assert out.untyped_storage().resizable()
        return out, first, *torch.autograd.grad(first.sum(), [x, layer.lin.weight])

    ours = results()
    monkeypatch.setattr("frontgi_torch.ops.core.casts.wants_huge_pages", lambda x: False)
    assert all(map(torch.equal, ours, results()))
