"""What ``convert`` must leave alone, and how a converted model's layers share a graph."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from small_models import NODES, WIDTH, Calling, Net, capture_of, inputs, outcome
from support import assert_near, messy_edges, operators_run
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

from frontgi_torch import Graph, convert
from frontgi_torch.graph import shared

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("no_size_is_too_small")]


@pytest.mark.parametrize("capture", [False, True])
def test_no_class_changes_and_a_converted_model_survives_copying(capture):
    model, arguments = convert(Net(), capture=capture), inputs()
    assert [*map(type, model.modules())] == [*map(type, Net().modules())]
    outcome(model, *arguments)
    assert repr(model) == repr(Net())
    saved = io.BytesIO()
    torch.save(model, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    twins = [copy.deepcopy(model), copy.copy(model), pickle.loads(pickle.dumps(model, 0)), loaded]
    expected = outcome(model, *arguments)[0]
    for twin in twins:
        assert type(twin) is type(model)
        assert torch.equal(outcome(twin, *arguments)[0], expected)
        assert capture_of(twin) == capture_of(model)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["script", "trace", "export", "strict export", "compile", "part"])
def test_it_is_captured_as_before_and_draws_afresh(way):
    torch.compiler.reset()
    model, arguments = convert(Net()), inputs()

    def with_a_compiled_part():
        model.first.compile(fullgraph=True, backend="aot_eager")
        model.norm = torch.compile(Calling(nn.ELU()), fullgraph=True, backend="aot_eager")
        return model

    capture = {
        "script": lambda: torch.jit.script(model),
        "trace": lambda: torch.jit.trace(model, arguments, check_trace=False),
        "export": lambda: torch.export.export(model, arguments).module(),
        "strict export": lambda: torch.export.export(model, arguments, strict=True).module(),
        "compile": lambda: torch.compile(model, fullgraph=True, backend="aot_eager"),
        "part": with_a_compiled_part,
    }[way]
    program = capture()
    assert not torch.equal(program(*arguments), program(*arguments))
    model.eval()
    torch.testing.assert_close(capture()(*arguments), model(*arguments))


def test_many_classes_compile_in_one_process():
    torch.compiler.reset()
    for index in range(10):  # more than dynamo would recompile one function for
        scope = {"nn": nn}
        exec(f"class Model(nn.Module):\n def forward(self, x): return x + {index}", scope)
        compiled = torch.compile(convert(scope["Model"]()), fullgraph=True, backend="eager")
        assert compiled(torch.zeros(1)) == index


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GINConv(
            pyg.MLP([WIDTH] * 3, dropout=0.3, norm="layer_norm", norm_kwargs={"mode": "node"})
        )
        self.other, self.layers = (
            pyg.GCNConv(WIDTH, WIDTH),
            nn.Sequential(*[nn.Dropout(0.2), nn.ELU()] * 2),
        )
        self.around = lambda function, *arguments: function(*arguments)

    def block(self, x, edge_index):
        return self.around(
            lambda h: F.dropout(self.other(h, edge_index)).relu(), self.conv(x, edge_index)
        )

    def forward(self, x, edge_index, outer=None, segments=1):
        x = self.other(F.dropout(x), edge_index)
        x = (outer or (lambda f, *a: f(*a)))(self.block, x, edge_index)
        return checkpoint_sequential(self.layers, segments, x, use_reentrant=False)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("whole", [None, False, True])
@pytest.mark.parametrize("outer", [None, False, True])
@pytest.mark.parametrize("inner", [None, False, True])
def test_checkpoints_however_nested_change_neither_draws_nor_gradients(whole, outer, inner):
    def wrapper(reentrant):
        if reentrant is None:
            return lambda function, *arguments: function(*arguments)
        return lambda function, *arguments: checkpoint(
            function, *arguments, use_reentrant=reentrant
        )

    model, (x, edge_index) = convert(Checkpointed()), inputs()
    expected = copy.deepcopy(
        [t.detach() for t in torch.utils._pytree.tree_leaves(outcome(model, x, edge_index))]
    )
    model.around, x.grad = wrapper(inner), None
    model.zero_grad()
    torch.manual_seed(1)
    out = wrapper(whole)(model, x, edge_index, wrapper(outer), 2)
    out.square().sum().backward()
    torch.testing.assert_close(
        [out, x.grad, *(p.grad for p in model.parameters())], expected, rtol=1e-4, atol=1e-4
    )


class OwnCheckpoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx, function, x):
        ctx.function, ctx.x, ctx.state = function, x, torch.get_rng_state()
        return function(x)

    @staticmethod
    def backward(ctx, grad):
        with torch.random.fork_rng(), torch.enable_grad():
            torch.set_rng_state(ctx.state)
            x = ctx.x.detach().requires_grad_()
            return None, torch.autograd.grad(ctx.function(x), x, grad)[0]


def test_another_librarys_checkpoint_replays_too():
    model = convert(Calling(lambda x: OwnCheckpoint.apply(F.dropout, x)))
    x = torch.ones(NODES, WIDTH, requires_grad=True)
    out = model(x)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


def test_forces_taken_inside_the_forward_pass_train():
    class Potential(Net):
        def forward(self, x, edge_index):
            energy = F.silu(super().forward(x, edge_index)).sum()
            return torch.autograd.grad(energy, x, create_graph=True)[0]

    stock, (x, edge_index) = Potential(0.0).double(), inputs()
    model = convert(copy.deepcopy(stock))
    torch.testing.assert_close(
        outcome(model, x.double(), edge_index), outcome(stock, x.double(), edge_index)
    )


FORMS = {
    "edge_index": lambda edge_index: edge_index,
    "int32 in columns": lambda edge_index: edge_index.int().T.contiguous().T,
    "EdgeIndex": lambda edge_index: EdgeIndex(edge_index, sparse_size=(NODES, NODES)),
    "adj_t": lambda edge_index: to_torch_csr_tensor(edge_index.flip(0), size=NODES),
    "Graph": lambda edge_index: Graph.from_edge_index(edge_index, NODES, transpose=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_layers_and_their_backward_share_one_conversion_in_every_step(form, monkeypatch):
    model, (x, edge_index) = convert(Net()), inputs()
    graph = FORMS[form](edge_index)
    made, convert_graph = [], shared._convert

    def counted(*arguments):
        made.append(convert_graph(*arguments))
        return made[-1]

    monkeypatch.setattr(shared, "_convert", counted)
    with operators_run() as names:
        outcome(model, x, graph), outcome(model, x, graph)
    assert len({parts[4].data_ptr() for parts in made}) == 1
    assert not names & {"frontgi::build_csr", "frontgi::transpose_csr"}


EDITS = {
    "in place": lambda ids: ids.add_(1).remainder_(NODES),
    "through data": lambda ids: ids.data.copy_(ids.flip(-1)),
    "one entry through NumPy": lambda ids: ids.numpy().reshape(-1).__setitem__(-1, NODES - 1),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("form", ["edge_index", "adj_t"])
def test_a_graph_that_is_edited_between_layers_is_never_stale(edit, form):
    conv, (x, edge_index) = convert(pyg.SAGEConv(WIDTH, WIDTH)), inputs()

    def forward(x, graph):
        conv(x, graph)
        edit(graph if form == "edge_index" else graph.col_indices())
        return conv(x, graph)

    actual, expected = (
        outcome(model, x, FORMS[form](edge_index.clone()))
        for model in (convert(Calling(forward)), Calling(forward))
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_layers_that_read_one_graph_differently_each_get_their_own():
    layers = [
        pyg.GCNConv(WIDTH, WIDTH),
        pyg.SAGEConv(WIDTH, WIDTH, "max"),
        pyg.SAGEConv(WIDTH, WIDTH, flow="target_to_source"),
    ]
    x, edge_index = inputs()
    edge_index = edge_index.unique(dim=1)
    weight = torch.rand(edge_index.size(1))

    def forward(x):
        with torch.inference_mode():
            layers[0](x, edge_index)
        longer = layers[0](torch.cat([x, x]), edge_index)[:NODES]
        return (
            sum(layer(x, edge_index) for layer in layers)
            + layers[0](x, edge_index, weight)
            + longer
        )

    expected = outcome(Calling(forward), x)
    for layer in layers:
        convert(layer)
    for ours, theirs in zip(outcome(convert(Calling(forward)), x)[:2], expected[:2], strict=True):
        assert_near(ours, theirs, 64)


class ToBeTraced(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout = pyg.SAGEConv(4, 4), nn.Dropout(0.5)

    def forward(self, x, edge_index):
        return self.dropout(self.conv(x, edge_index))


@pytest.mark.parametrize("capture", [True, False])
def test_an_fx_module_survives_copying_and_recompiling(capture):
    relation = ("a", "to", "a")
    stock = pyg.to_hetero(ToBeTraced(), (["a"], [relation])).eval()
    inputs = {"a": torch.randn(50, 4)}, {relation: messy_edges(50)}
    model = convert(convert(copy.deepcopy(stock)), capture=capture)
    recompiled = copy.deepcopy(model)
    recompiled.recompile()
    for each in (model, copy.deepcopy(model), recompiled, pickle.loads(pickle.dumps(model))):
        with operators_run() as names:
            torch.testing.assert_close(each(*inputs), stock(*inputs))
        assert "frontgi::aggregate_update" in names
