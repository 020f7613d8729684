"""Scripted, traced, exported and compiled models, made at one size and run at another."""

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, run_python
from test_pyg_layers import results
from torch import Tensor
from torch.utils._pytree import tree_map

from frontgi_torch import Graph, GraphLike, knn_graph, select_knn
from frontgi_torch.nn import DynamicEdgeConv, GCNConv, GINConv, GravNetConv, SAGEConv, SGConv

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


class EveryLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gcn, self.sage, self.sgc = GCNConv(3, 8), SAGEConv(8, 8, aggr="max"), SGConv(8, 6, K=2)
        self.last = GCNConv(2, 2)
        self.gin = GINConv(pyg.MLP([8, 8, 8]), train_eps=True)
        self.gravnet, self.edge = (
            GravNetConv(6, 5, 4, 3, k=4),
            DynamicEdgeConv(torch.nn.Linear(10, 2), k=3),
        )

    def forward(self, x: Tensor, graph: GraphLike, weight: Tensor, batch: Tensor) -> Tensor:
        x = self.sgc(self.gin(self.sage(self.gcn(x, graph, weight), graph), graph), graph)
        x = self.gravnet(x, batch)
        x = self.edge(x, batch) + select_knn(x, 2, method="pca")[1]
        return self.last(x, knn_graph(x, 3, batch))


def arguments(nodes, prepared):
    edge_index = torch.cat([messy_edges(nodes), torch.arange(nodes).expand(2, -1)], 1)
    graph = Graph.from_edge_index(edge_index, nodes) if prepared else edge_index
    x, weight = (
        torch.randn(nodes, 3, dtype=torch.float64),
        torch.rand(edge_index.size(1), dtype=torch.float64),
    )
    return x.requires_grad_(), graph, weight, torch.arange(nodes) % 2


LOAD_AND_TRAIN = """
import sys, torch, frontgi_torch
model_path, case_path = sys.argv[1:]
model = torch.export.load(model_path).module() if model_path.endswith("pt2") else torch.jit.load(model_path)
arguments, expected, gradients = torch.load(case_path)
for _ in range(3):  # TorchScript optimises after its first runs
    model.zero_grad()
    out = model(*arguments)
    out.square().sum().backward()
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close({name: value.grad for name, value in model.named_parameters()}, gradients)
torch.optim.SGD(model.parameters(), 1e-6).step()
print(bool(model(*arguments).square().sum() < expected.square().sum()), "torch_geometric" in sys.modules)
"""


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("way", ["script", "trace", "export"])
def test_saved_then_loaded_and_trained_in_a_new_process(way, prepared, tmp_path):
    model, example, other = (
        EveryLayer().double().eval(),
        arguments(17, prepared),
        arguments(90, prepared),
    )
    path = tmp_path / ("model.pt2" if way == "export" else "model.pt")
    if way == "export":
        shapes = tree_map(lambda part: [torch.export.Dim.AUTO] * part.dim(), example)
        torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), path)
    else:
        torch.jit.save(
            torch.jit.script(model) if way == "script" else torch.jit.trace(model, example), path
        )
    expected = model(*other)
    expected.square().sum().backward()
    torch.save(
        (other, expected, {name: value.grad for name, value in model.named_parameters()}),
        tmp_path / "case.pt",
    )
    assert run_python(LOAD_AND_TRAIN, path, tmp_path / "case.pt").split() == ["True", "False"]


@pytest.mark.parametrize(("prepared", "backend"), [(False, "inductor"), (True, "aot_eager")])
def test_compiled_once_for_every_size(prepared, backend):
    torch.compiler.reset()
    model = EveryLayer().double()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for nodes, stance in [(17, "default"), (90, "fail_on_recompile")]:
        inputs = arguments(nodes, prepared)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                results(compiled, inputs, inputs[:1]), results(model, inputs, inputs[:1])
            )


def test_nothing_is_scripted_at_import():
    code = """
import torch, torch_geometric
torch.jit.script = None
import frontgi_torch.nn, frontgi_torch.transforms
print("imported")
"""
    assert run_python(code) == "imported\n"


@pytest.mark.cpu_only
def test_aot_inductor_package_runs_at_another_size_without_pyg(tmp_path):
    model, example, other = EveryLayer().double().eval(), arguments(17, False), arguments(90, False)
    shapes = tree_map(lambda part: [torch.export.Dim.AUTO] * part.dim(), example)
    with torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=shapes)
        package = torch._inductor.aoti_compile_and_package(
            program, package_path=str(tmp_path / "model.pt2")
        )
        torch.save((other, model(*other)), tmp_path / "case.pt")
    code = """
import sys, torch, frontgi_torch
arguments, expected = torch.load(sys.argv[2])
torch.testing.assert_close(torch._inductor.aoti_load_package(sys.argv[1])(*arguments), expected)
print("torch_geometric" in sys.modules)
"""
    assert run_python(code, package, tmp_path / "case.pt") == "False\n"


def test_help_describes_every_public_name():
    import frontgi_torch.nn

    for name in set(frontgi_torch.__all__) - {"GraphLike"}:
        assert len(getattr(frontgi_torch, name).__doc__.split()) > 5, name
    assert "add_self_loops (bool" in frontgi_torch.nn.GCNConv.__doc__
    assert "conversion_report" in frontgi_torch.nn.GraphSAGE.__doc__
