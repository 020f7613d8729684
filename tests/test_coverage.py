"""Every message-passing layer of PyG's through ``convert``, and the manual's table of them."""

import copy
import random
import re

import pytest
import torch
import torch_geometric.nn as pyg
from other_layers import LAYERS, NEED_OTHER_PACKAGES, inputs
from support import ROOT, operators_run
from torch.utils._pytree import tree_leaves

import frontgi_torch.nn  # noqa: F401
from frontgi_torch import conversion_report, convert
from frontgi_torch.drop_ins.layer import DROP_INS

MANUAL = (ROOT / "docs/coverage.md").read_text()


def listed(row):
    return set(re.findall(r"`(\w+)`", re.search(rf"^\| {row}.*?\|(.*)\|$", MANUAL, re.M)[1]))


@pytest.mark.cpu_only
def test_the_manual_has_every_layer_and_at_least_fifty_reach_a_kernel():
    classes = {getattr(pyg.conv, name) for name in pyg.conv.__all__}
    layers = {cls for cls in classes if issubclass(cls, pyg.MessagePassing)} - {pyg.MessagePassing}
    with_drop_ins = {cls.__name__ for cls in layers if cls in DROP_INS}
    assert {cls.__name__ for cls in layers} == with_drop_ins | set(LAYERS) | NEED_OTHER_PACKAGES
    assert all(f"`{name}`" in MANUAL.partition("## DGL")[0] for name in with_drop_ins)
    assert listed("On the kernels once captured") | listed("Not captured") == set(LAYERS)
    assert listed("Not tested") == NEED_OTHER_PACKAGES
    assert len(with_drop_ins | listed("On the kernels once captured")) >= 50


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_without_a_drop_in(name):
    make, names = LAYERS[name]
    stock, found = make().double(), []
    given = [*map(inputs().get, names.split())]
    for layer in (stock, convert(copy.deepcopy(stock), capture=True)):
        torch.manual_seed(0), random.seed(0)
        leaves = [*layer.parameters(), tree_leaves(given[0])[0].requires_grad_()]
        with operators_run() as ran:
            out = torch.cat(tree_leaves(layer(*given)))
        found.append([out, torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)])
    torch.testing.assert_close(*found)
    is_listed = name in listed("On the kernels once captured")
    assert is_listed == (conversion_report(layer)[0].status == "swapped")
    assert is_listed == any(each.startswith("frontgi::") for each in ran)
