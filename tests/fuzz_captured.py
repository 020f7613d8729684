"""Random captured models against their stock copies, in float64.

A capture takes a second, so consecutive seeds share a model, and give it graphs of other sizes.
"""

import contextlib
import copy
import functools
import random
from unittest import mock

import edge_code
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from fuzz_tools import COMPARED, coin, largest, size
from torch import nn

import frontgi_torch
from benchmarks.measure import switched
from frontgi_torch.capture.program import MOST_NATIVE
from frontgi_torch.functional.epilogues import LEAST

SEEDS_PER_MODEL = 400
LAYERS = [
    lambda a, b: pyg.GCNConv(a, b, bias=coin(), add_self_loops=coin()),
    lambda a, b: pyg.SAGEConv(a, b, random.choice(["mean", "sum"]), root_weight=coin(0.8)),
    lambda a, b: pyg.GraphConv(a, b, random.choice(["mean", "sum"])),
    lambda a, b: pyg.GINConv(pyg.MLP([a, size(20), b], act="elu"), train_eps=coin()),
    lambda a, b: pyg.SGConv(a, b, 2),
    lambda a, b: pyg.GATConv(a, b, size(5), concat=False, dropout=0.3 * coin()),
    lambda a, b: pyg.GATv2Conv(a, b, size(5), concat=False),
    lambda a, b: pyg.TransformerConv(a, b, size(5), concat=False, beta=coin()),
    lambda a, b: pyg.TAGConv(a, b, 2),
    lambda a, b: pyg.ResGatedGraphConv(a, b),
    lambda a, b: pyg.FiLMConv(a, b, act=nn.Tanh()),
    lambda a, b: pyg.FeaStConv(a, b, 2),
    lambda a, b: pyg.EdgeConv(nn.Sequential(nn.Linear(2 * a, b), nn.Tanh()), "mean"),
]


class Stack(nn.Module):
    """Graph layers, each with some of a norm, an activation, dropout and a residual."""

    def __init__(self):
        super().__init__()
        self.widths = widths = [size(40)]
        for _ in range(random.randint(1, 3)):
            widths.append(widths[-1] if coin(0.4) else size(40))
        self.convs = nn.ModuleList(
            map(lambda *pair: random.choice(LAYERS)(*pair), widths, widths[1:])
        )
        norms = [nn.Identity, nn.BatchNorm1d, nn.LayerNorm]
        self.norms = nn.ModuleList(random.choice(norms)(width) for width in widths[1:])
        self.act = random.choice([nn.ReLU(coin()), nn.ELU(), nn.GELU(), nn.SiLU(), nn.Tanh()])
        self.head, self.p = nn.Linear(widths[-1], size(9)), 0.4 * coin()
        self.adds, self.pools = coin(), coin(0.3)
        for parameter in self.parameters():  # a zero bias would put a lone node at a ReLU's kink
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, x, batch, edge_index):
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = F.dropout(self.act(norm(conv(x, edge_index))), self.p, self.training)
            x = x + h if self.adds and h.size(1) == x.size(1) else h
        return [self.head(pyg.global_mean_pool(x, batch.long(), 3) if self.pools else x)]


@functools.lru_cache(1)
def models_of(number):
    """The stock model, its converted copy, and whether its programs run from Python."""
    random.seed(number), torch.manual_seed(number)
    stock = Stack().double() if number % 2 else edge_code.model_of(edge_code.random_source())
    ours = frontgi_torch.convert(copy.deepcopy(stock.train(coin(0.8))), capture=True)
    return stock, ours, coin(0.3)


def arguments_for(model):
    # Each size of 0 or 1 would need a capture of its own, and so would two that are equal.
    sources, targets, edges = random.sample(range(41, 41 + random.choice([4, 30, 300])), 3)
    if not isinstance(model, Stack):
        return edge_code.arguments(edges, sources, targets)
    x, ends = torch.randn(sources, model.widths[0]).double(), torch.rand(2, edges)
    batch = torch.randint(3, (sources,)).sort().values.double()
    return [x, batch, (ends ** random.choice([1, 4]) * sources).long()]


def captured_case(seed):
    stock, ours, runs_from_python = models_of(seed // SEEDS_PER_MODEL)
    random.seed(seed), torch.manual_seed(seed)
    given = arguments_for(stock)
    ours.load_state_dict(stock.state_dict())
    try:
        with switched(threads=1):
            expected = [*edge_code.outcome(stock, given, 1), *stock.buffers()]
    except RuntimeError as error:
        assert any(word in str(error) for word in ("inplace", "view size", "single memory"))
        COMPARED["nothing, as torch refuses the model"] += 1
        return
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.dict(LEAST, dict.fromkeys(LEAST, 1)))
        patches.enter_context(mock.patch.dict(MOST_NATIVE, {False: 0} if runs_from_python else {}))
        actual = [*edge_code.outcome(ours, given, 1), *ours.buffers()]
    scale = max(1, *map(largest, expected))  # a gradient may cancel, as a bias's does before a norm
    for index, (mine, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert mine.shape == wanted.shape
        assert largest(mine - wanted) <= 1e-9 * scale, f"result {index} differs"
    is_captured = ours._frontgi.guard.last is not None
    COMPARED["a captured call" if is_captured else "a call that was not captured"] += 1
