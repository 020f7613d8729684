"""Export, in each of its forms, works wherever the stock model's does."""

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import CASES, NODES, WIDTH, every_captured_drop_in, inputs, relation_of
from test_attention_layers import reloaded
from test_touched_models import Sharing, gradients
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils.flop_counter import FlopCounterMode

import frontgi_torch.nn as ours
from frontgi_torch import radius_graph

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


def exported(model, example, axes):
    sizes = [{axis: torch.export.Dim.AUTO} for axis in axes]
    return torch.export.export(model, example, dynamic_shapes=sizes).module()


class WithinCutoff(Sharing):
    def forward(self, x, graph, weight):
        return super().forward(x, graph[:, weight < 0.7], weight[weight < 0.7])


@every_captured_drop_in
def test_an_edge_count_that_depends_on_the_data(case):
    model = WithinCutoff(case, case.build(case.libraries()[1])).eval()
    try:
        program, (x, edge_index, weight) = exported(model, inputs(17), (0, 1, 0)), inputs(40)
    except GuardOnDataDependentSymNode:  # torch's batch norm asks whether there are any edges
        stock = WithinCutoff(case, case.build(case.libraries()[0])).eval()
        assert any(isinstance(part, torch.nn.BatchNorm1d) for part in stock.modules())
        with pytest.raises(GuardOnDataDependentSymNode):
            exported(stock, inputs(17), (0, 1, 0))
        return
    for weights in (weight, weight + 1):  # the second leaves no edge
        arguments = (x, edge_index, weights)
        torch.testing.assert_close(program(*arguments), model(*arguments))


class Searching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ours.GraphConv(3, 2)

    def forward(self, pos):
        source, target = edge_index = radius_graph(pos, 1.0)
        return self.conv(pos, edge_index, (pos[source] - pos[target]).norm(dim=1))


def test_a_layer_after_a_search():
    model, other = Searching(), torch.randn(50, 3)
    torch.testing.assert_close(exported(model, (torch.randn(20, 3),), [0])(other), model(other))


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "gat edges", "gine", "pna", "gravnet"])
@pytest.mark.sampled
def test_compiled_autograd_after_an_eager_forward(name):
    case, (x, *rest) = CASES[name], inputs()
    layer, x = case.build(ours).eval(), x.requires_grad_()
    expected = torch.autograd.grad(case.call(layer, x, *rest).square().sum(), x)[0]
    loss = case.call(layer, x, *rest).square().sum()
    torch.compiler.reset()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    torch.testing.assert_close(x.grad, expected)


class Relational(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        return self.conv(x, edge_index, edge_type)


@pytest.mark.parametrize(
    "options", [{}, {"num_bases": 2}, {"num_blocks": 2, "aggr": "max"}], ids=str
)
@pytest.mark.parametrize("way", ["script", "trace", "export"])
def test_rgcn(options, way):
    def arguments(nodes):
        x, edge_index, weight = inputs(nodes, torch.float32)
        return x.requires_grad_(), edge_index, relation_of(weight)

    stock, model = (Relational(nn.RGCNConv(WIDTH, 4, 4, **options)) for nn in (pyg, ours))
    model.load_state_dict(stock.state_dict())
    program = {
        "script": lambda: reloaded(torch.jit.script(model)),
        "trace": lambda: reloaded(torch.jit.trace(model, arguments(17))),
        "export": lambda: exported(model, arguments(17), (0, 1, 0)),
    }[way]()
    other = arguments(40)
    found = [(out := each(*other), gradients(each, out, other[0])) for each in (program, stock)]
    torch.testing.assert_close(*found)


class Pooled(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.pools = library.global_add_pool, library.global_mean_pool, library.global_max_pool

    def forward(self, x, batch):
        return torch.cat([pool(x, batch) for pool in self.pools], 1)


@pytest.mark.parametrize("capture", [torch.jit.trace, lambda *given: exported(*given, (0, 0))])
def test_pooling_serves_any_number_of_graphs(capture):
    def molecules(count):
        return torch.randn(4 * count, 3), torch.arange(4 * count) // 4

    program = capture(Pooled(ours), molecules(5))
    for other in map(molecules, (1, 3, 9)):
        torch.testing.assert_close(program(*other), Pooled(pyg)(*other))


def test_pooling_broadcasts_a_batch_of_one_entry():
    arguments = torch.randn(NODES, 3), torch.ones(1, dtype=torch.long)
    torch.testing.assert_close(Pooled(ours)(*arguments), Pooled(pyg)(*arguments))


class NotAsking(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, edge_index: Tensor):
        return self.conv(x, edge_index, return_attention_weights=False)


@pytest.mark.parametrize("layer", [ours.GATConv, ours.GATv2Conv])
def test_a_scripted_layer_never_returns_weights_for_false(layer):
    with pytest.raises(torch.jit.Error, match="leave return_attention_weights out"):
        torch.jit.script(NotAsking(layer(WIDTH, 2)))(*inputs(dtype=torch.float32)[:2])


def test_torchs_flop_counter_sees_the_products():
    counts = []
    for library in (pyg, ours):
        with FlopCounterMode(display=False) as counter:
            library.GraphSAGE(WIDTH, 16, 3, 2)(*inputs(dtype=torch.float32)[:2]).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1]
