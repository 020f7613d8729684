"""Rows that aggregate nothing or have no gradient are skipped, and no result shows it."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from support import assert_near

from frontgi_torch import convert, ops

pytestmark = pytest.mark.cpu_only

NODES = 3000
LIVE = {
    "first": slice(200),
    "scattered": slice(0, None, 11),
    "most": slice(300, None),
    "none": slice(0),
}


@pytest.mark.parametrize("live", LIVE)
@pytest.mark.parametrize("spoiled", [None, "x", "weight"])
def test_the_products_give_torchs_results(live, spoiled, isa):
    x, root, grad = torch.zeros(NODES, 40), torch.randn(NODES, 40), torch.zeros(NODES, 24)
    weight, root_weight, bias = torch.randn(24, 40), torch.randn(24, 40), torch.randn(24)
    x[LIVE[live]].normal_(), grad[LIVE[live]].normal_()
    if spoiled:
        (root if spoiled == "x" else weight)[-2, 3] = torch.inf
    dense, wide = ops.Dense(weight, bias, "relu"), weight.double()
    product = x.double() @ wide.T + bias
    assert_near(ops.update(x, dense), product.relu())
    assert_near(
        ops.update(x, dense, root, root_weight),
        (product + root.double() @ root_weight.double().T).relu(),
    )
    leaves = root.requires_grad_(), weight.requires_grad_()
    of_x, of_weight = torch.autograd.grad(ops.update(root, ops.Dense(weight)), leaves, grad)
    assert_near(of_x, grad.double() @ wide)
    assert_near(of_weight, grad.double().T @ root.double())
    assert_near(torch.ops.frontgi.weight_gradient(grad, root), grad.double().T @ root.double())


@pytest.mark.parametrize("live", ["first", "scattered"])
def test_a_whole_model_on_any_number_of_threads(live, set_threads):
    stock, x = pyg.GraphSAGE(20, 48, 3, 7).double(), torch.randn(NODES, 20).double()
    edge_index = torch.stack([torch.randint(NODES, (3000,)), torch.randint(600, (3000,))])
    found = []
    for threads, model in (
        (1, stock),
        (1, convert(copy.deepcopy(stock))),
        (3, convert(copy.deepcopy(stock))),
    ):
        set_threads(threads)
        out = model(x, edge_index)
        outer = torch.zeros_like(out)
        outer[LIVE[live]] = 1
        found.append([out, *torch.autograd.grad(out, [*model.parameters()], outer)])
    torch.testing.assert_close(found[1], found[0])
    assert all(map(torch.equal, found[1], found[2]))
