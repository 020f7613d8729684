"""Our layers inside PyG's and torch's own machinery, and ``convert``."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from test_pyg_layers import LAYERS, NODES, WIDTH, features, results, twins
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader
from torch_geometric.utils import get_num_hops

import frontgi_torch.nn as ours
from frontgi_torch import conversion_report, convert

BASIC = ["gcn", "sage", "gin mlp no norm", "sgc"]
STOCK = {
    name: lambda name=name: getattr(pyg, name)(WIDTH, WIDTH, 3, 4).double()
    for name in ("GCN", "GraphSAGE", "GIN")
}
METADATA = (["a", "b"], [("a", "to", "b"), ("b", "back", "a"), ("a", "own", "a")])


def hetero_input():
    edges = [messy_edges(9, 6), messy_edges(6, 9), messy_edges(9)]
    return {"a": features(9, WIDTH), "b": features(6, WIDTH)}, dict(
        zip(METADATA[1], edges, strict=True)
    )


def assert_native(call):
    with operators_run() as names:
        result = call()
    assert names & {"frontgi::aggregate", "frontgi::aggregate_update"}
    assert "aten::scatter_add_" not in names
    return result


@pytest.mark.parametrize("make", STOCK.values(), ids=STOCK)
def test_converted_stock_models_train_on_with_their_optimiser(make):
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    theirs = make()
    model = copy.deepcopy(theirs)
    optimisers = [torch.optim.Adam(each.parameters()) for each in (theirs, model)]
    for step in range(4):
        if step == 2:
            assert convert(model) is model
        for each, optimiser in zip((theirs, model), optimisers, strict=True):
            optimiser.zero_grad()
            each(x, edge_index).square().sum().backward()
            optimiser.step()
    torch.testing.assert_close(model.state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-6)
    expected = theirs(x, edge_index)
    for twin in (
        model,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.jit.script(model),
    ):
        torch.testing.assert_close(
            assert_native(lambda: twin(x, edge_index)), expected, rtol=1e-5, atol=1e-6
        )


def test_convert_keeps_objects_hooks_ties_mode_and_caches():
    shared, cached = (
        pyg.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
        pyg.GCNConv(WIDTH, WIDTH, cached=True),
    )
    model = pyg.Sequential(
        "x, e", [(shared, "x, e -> x"), (cached, "x, e -> x"), (shared, "x, e -> x")]
    ).eval()
    shared.register_forward_hook(lambda _, inputs, out: out + 1)
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    expected, parameters = model(x, edge_index), list(model.parameters())
    convert(model)
    assert type(shared) is pyg.GINConv
    assert not shared.training
    assert all(
        after is before for after, before in zip(model.parameters(), parameters, strict=True)
    )
    torch.testing.assert_close(model(x, edge_index), expected)
    torch.testing.assert_close(cached(x, edge_index[:, :3]), cached(x, edge_index))


class Special(pyg.GCNConv):
    def message(self, x_j):
        return x_j.tanh()


def test_the_report_says_what_was_not_swapped_and_why(capsys):
    model = torch.nn.ModuleList(
        [
            pyg.GCNConv(2, 2),
            pyg.SuperGATConv(2, 2),
            Special(2, 2, aggr="mul"),
            pyg.SAGEConv(2, 2, "lstm"),
            torch.nn.ReLU(),
        ]
    )
    assert conversion_report(model)[0].status == "not swapped yet"
    report = conversion_report(convert(model, verbose=True, capture=True))
    assert [entry.name for entry in report] == ["0", "1", "2", "3"]
    printed = capsys.readouterr().out
    assert all(reason in printed for reason in ("until it is captured", "aggregator is a LSTM"))
    model[2](torch.ones(NODES, 2), messy_edges(NODES))
    assert "no kernel has the form of its message; derive it" in conversion_report(model)[2].status


@pytest.mark.parametrize("converts_first", [False, True])
def test_to_hetero(converts_first):
    outputs = []
    arguments = hetero_input()
    for converts in (False, True):
        torch.manual_seed(0)
        model = pyg.GraphSAGE(WIDTH, WIDTH, 2).double()
        model = pyg.to_hetero(convert(model) if converts and converts_first else model, METADATA)
        outputs.append(
            assert_native(lambda: convert(model)(*arguments)) if converts else model(*arguments)
        )
    torch.testing.assert_close(*outputs)


def test_hetero_conv_and_sequential():
    def hetero(nn):
        layers = [
            nn.SAGEConv((-1, -1), 4),
            nn.GINConv(torch.nn.Linear(WIDTH, 4)),
            nn.GCNConv(WIDTH, 4),
        ]
        return pyg.HeteroConv(dict(zip(METADATA[1], layers, strict=True))).double()

    arguments, theirs, model = hetero_input(), hetero(pyg), hetero(ours)
    expected = theirs(*arguments)
    model.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(assert_native(lambda: model(*arguments)), expected)

    theirs, model = twins(
        lambda nn: pyg.Sequential(
            "x, e",
            [(nn.GCNConv(WIDTH, 5), "x, e -> x"), torch.nn.ReLU(), (nn.SGConv(5, 2), "x, e -> x")],
        )
    )
    arguments = (features(NODES, WIDTH), messy_edges(NODES))
    torch.testing.assert_close(assert_native(lambda: model(*arguments)), theirs(*arguments))
    assert get_num_hops(model) == 2


@pytest.mark.parametrize("make", STOCK.values(), ids=STOCK)
def test_gnn_explainer(make):
    theirs, x, edge_index = make().float(), torch.randn(NODES, WIDTH), messy_edges(NODES)
    masks = []
    for model in (theirs, convert(copy.deepcopy(theirs))):
        torch.manual_seed(0)
        config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        explanation = Explainer(
            model, GNNExplainer(epochs=5), "model", config, "attributes", "object"
        )(x, edge_index, index=1)
        masks.append((explanation.edge_mask, explanation.node_mask))
    assert masks[0][0].any()
    torch.testing.assert_close(*masks, rtol=1e-3, atol=1e-4)
    assert_native(lambda: model(x, edge_index))


def test_trim_to_layer():
    hops = [
        torch.stack([torch.randint(end, (count,)), torch.randint(begin, (count,))])
        for begin, end, count in [(2, 6, 5), (6, 14, 12), (14, 25, 30)]
    ]
    arguments = (features(NODES, WIDTH), torch.cat(hops, 1))
    sizes = {"num_sampled_nodes_per_hop": [2, 4, 8, 11], "num_sampled_edges_per_hop": [5, 12, 30]}
    theirs = STOCK["GraphSAGE"]()
    model = convert(copy.deepcopy(theirs))
    torch.testing.assert_close(
        results(model, arguments, arguments[:1], **sizes),
        results(theirs, arguments, arguments[:1], **sizes),
    )


@pytest.mark.cpu_only
def test_batches_from_workers():
    theirs, layer = twins(LAYERS["gcn"])
    graphs = [
        Data(x=features(nodes, WIDTH).detach(), edge_index=messy_edges(nodes))
        for nodes in range(5, 11)
    ]
    outputs = [
        (layer(batch.x, batch.edge_index), theirs(batch.x, batch.edge_index))
        for batch in DataLoader(graphs, 3, num_workers=2)
    ]
    assert len(outputs) == 2
    torch.testing.assert_close(*zip(*outputs, strict=True))


@pytest.mark.parametrize("name", BASIC)
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(name, reentrant):
    x, edge_index, gradients = features(NODES, WIDTH), messy_edges(NODES), []
    for layer in twins(LAYERS[name]):
        x.grad = None
        checkpoint(layer, x, edge_index, use_reentrant=reentrant).square().sum().backward()
        gradients.append([x.grad, *(parameter.grad for parameter in layer.parameters())])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", ["gcn", "gcn narrowing", "sage", "gin", "sgc"])
def test_torch_func(name):
    x, edge_index, outcomes = features(3, NODES, WIDTH).detach(), messy_edges(NODES), []
    for layer in twins(LAYERS[name]):
        parameters = dict(layer.eval().named_parameters())

        def loss(parameters, x):
            return torch.func.functional_call(layer, parameters, (x, edge_index)).square().sum()

        per_sample = torch.vmap(torch.func.grad(loss), (None, 0))(parameters, x)
        change = torch.func.jvp(loss, (parameters, x[0]), (parameters, x[1]))
        outcomes.append(
            (per_sample, change, torch.func.jacfwd(lambda x: layer(x, edge_index))(x[0]))
        )
    torch.testing.assert_close(*outcomes)
