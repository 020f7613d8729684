"""Whatever a user has done to a layer, the drop-in gives what the stock layer gives."""

import contextlib
import logging

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import CASES, WIDTH, every_captured_drop_in, every_drop_in, inputs
from support import assert_near, operators_run
from touches import TOUCHES

import frontgi_torch.nn as ours
from frontgi_torch import conversion_report, convert
from frontgi_torch.fusion.layer import DROP_INS

pytestmark = pytest.mark.usefixtures("reference_search")


def gradients(layer, out, *leaves):
    leaves = [leaf for leaf in (*leaves, *layer.parameters()) if leaf.requires_grad]
    if not out.requires_grad:
        return ()
    outer = torch.linspace(-1, 2, out.numel()).view_as(out).to(out.dtype)
    return torch.autograd.grad(out, leaves, outer, materialize_grads=True)


def each_side(case, run, dtype=torch.float64):
    """``run(layer, x, graph, weight)`` for the stock layer, and then for ours."""
    x, edge_index, weight = inputs(dtype=dtype)
    layers = [case.build(library, dtype) for library in case.libraries()]
    return [
        lambda layer=layer: run(layer, x.clone(), case.graph(edge_index), weight.clone())
        for layer in layers
    ]


@pytest.mark.needs_dgl
def test_every_drop_in_has_a_case():
    built = {type(case.build(case.libraries()[1])) for case in CASES.values()}
    assert {cls.__name__ for cls in set(DROP_INS.values()) - built} <= {
        *("KNNGraph", "SegmentedKNNGraph", "SumPooling", "AvgPooling", "MaxPooling"),
        *("MLP", "GCN", "GraphSAGE", "GIN", "GAT"),  # test_stock_models.py touches these
        *("RadiusInteractionGraph", "Distance"),  # they have no weights; see test_clouds.py
    }


# The stock layer itself fails after these.
BEYOND_THE_PEER = [
    (CASES[name], TOUCHES[touch])
    for touch, names in {
        "another aggregator": ["pna", "pna edges", "pna deep", "gcn2", "gcn2 unshared"],
        "aggregator's backward hook": ["gcn2", "gcn2 unshared"],
        "biases that broadcast": ["arma"],
        "shared and transposed weights": ["rgcn"],
    }.items()
    for name in names
]


@every_drop_in
@pytest.mark.parametrize("touch", TOUCHES.values(), ids=TOUCHES)
def test_a_touched_layer_gives_what_the_stock_one_gives(case, touch):
    stock_class = type(case.build(case.libraries()[0]))
    for training in (True, False):

        def run(layer, x, graph, weight):
            torch.manual_seed(2)
            with (
                pytest.MonkeyPatch.context() as patch,
                touch(layer.train(training), stock_class, patch) or contextlib.nullcontext(),
            ):
                like = next(layer.parameters(), x)
                x = x.to(like.dtype).requires_grad_()
                out = case.call(layer, x, graph, weight.to(like.dtype))
                grads = gradients(layer, out, x)
            return out, grads, list(layer.buffers())

        theirs, mine = each_side(case, run)
        try:
            expected = theirs()
        except (RuntimeError, IndexError):
            assert (case, touch) in BEYOND_THE_PEER
            continue
        torch.testing.assert_close(mine(), expected)


IN_PLACE = {
    "x": lambda layer, x, out: x.add_(out.flatten(1)[:, :1]),
    "out": lambda layer, x, out: out.mul_(2),
    "weights": lambda layer, x, out: [p.detach().mul_(1) for p in layer.parameters()],
}


@every_drop_in
@pytest.mark.parametrize("change", IN_PLACE.values(), ids=IN_PLACE)
@pytest.mark.parametrize("trains", [(), ("x",), ("x", "edges")], ids=str)
@pytest.mark.parametrize("frozen", [None, 0, -1])
def test_it_trains_after_a_change_in_place_wherever_the_stock_layer_does(
    case, change, trains, frozen
):
    def run(layer, leaf, graph, weight):
        if frozen is not None and len(list(layer.parameters())) > 1:
            list(layer.parameters())[frozen].requires_grad_(False)
        x = leaf.requires_grad_("x" in trains) * 1
        out = case.call(layer.eval(), x, graph, weight.detach().requires_grad_("edges" in trains))
        change(layer, x, out)
        try:
            return gradients(layer, out, leaf)
        except RuntimeError as error:
            assert "inplace" in str(error)
            return None

    theirs, mine = each_side(case, run)
    expected, actual = theirs(), mine()
    assert expected is None or actual is not None
    if expected is not None:
        torch.testing.assert_close(actual, expected)


@every_drop_in
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_stock_dtype_and_nearly_its_values(case, dtype, device):
    def run(layer, x, graph, weight):
        with torch.autocast(device, dtype):
            out = case.call(layer.eval(), x.requires_grad_(), graph, weight)
        return out, gradients(layer, out, x)

    if case.is_dgl and dtype == torch.float16:
        pytest.skip("DGL has no float16 on the CPU")
    if case in [CASES[name] for name in ("dgl sage", "dgl gat", "dgl gatv2", "gravnet")]:
        pytest.skip("the peer mixes dtypes that it cannot combine, or searches in 16 bits")
    (expected, their_grads), (out, grads) = (side() for side in each_side(case, run, torch.float32))
    assert [t.dtype for t in (out, *grads)] == [t.dtype for t in (expected, *their_grads)]
    assert_near(out.to(dtype), expected, 48)


@every_drop_in
def test_a_converted_layer_is_still_the_stock_class_and_runs_on_the_kernels(case):
    layer, (x, edge_index, weight) = case.build(case.libraries()[0]), inputs()
    stock_class = type(layer)
    assert isinstance(convert(layer), stock_class)
    with operators_run() as names:
        case.call(layer, x, case.graph(edge_index), weight)
    assert names & {
        f"frontgi::{op}"
        for op in ("aggregate", "aggregate_update", "gravnet_reduce", "head_sum", "reduce_messages")
    }
    assert conversion_report(layer)[0].status == "swapped"


class Sharing(torch.nn.Module):
    """Makes torch.export wrap every module in a proxy."""

    def __init__(self, case, layer):
        super().__init__()
        self.call, self.layer, self.act = case.call, layer, torch.nn.Tanh()
        self.same_act = self.act

    def forward(self, x, graph, weight):
        return self.same_act(self.act(self.call(self.layer, x, graph, weight)))


@every_captured_drop_in
@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_kernels_in_a_model_that_shares_a_module(case, strict):
    model, arguments = Sharing(case, case.build(case.libraries()[1])).eval(), inputs()
    program = torch.export.export(model, arguments, strict=strict)
    called = {
        str(node.target) for part in program.graph_module.modules() for node in part.graph.nodes
    }
    assert any(
        name.startswith(
            ("frontgi.aggregate", "frontgi.gravnet", "frontgi.head_sum", "frontgi.reduce_m")
        )
        for name in called
    )
    sums = [n for n in program.graph.nodes if str(n.target) == "aten.scatter_add_.default"]
    assert not any(node.meta["val"].is_floating_point() for node in sums)  # degrees are integers
    assert "aten.linear.default" not in called or case is CASES["dynamic edge"]
    torch.testing.assert_close(program.module()(*arguments), model(*arguments))


def test_a_compiled_layer_follows_later_patches_and_serves_many_instances(monkeypatch):
    torch.compiler.reset()
    case, (x, edge_index, _) = CASES["sage"], inputs()
    for _ in range(10):  # more than dynamo would recompile for
        layer = ours.SAGEConv(WIDTH, 3, aggr="var").double()
        torch.compile(layer, fullgraph=True, backend="eager")(x, edge_index)
    theirs, layer = (case.build(library) for library in case.libraries())
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, edge_index), theirs(x, edge_index))
    monkeypatch.setattr(pyg.Linear, "forward", lambda self, x: (x @ self.weight.T).tanh())
    torch.testing.assert_close(compiled(x, edge_index), theirs(x, edge_index))


def test_a_hand_over_is_logged_once_and_reported_until_the_next_call(caplog):
    model, (x, edge_index, _) = convert(pyg.GCN(WIDTH, WIDTH, 2)).double(), inputs()
    hook = model.convs[0].register_message_forward_hook(lambda *_: None)
    model.convs[1].lin = torch.nn.Linear(WIDTH, WIDTH).double()
    for _ in range(2):
        model(x, edge_index)
    hook.remove()
    assert caplog.record_tuples == [
        ("frontgi_torch", logging.WARNING, text)
        for text in (
            "GCNConv goes to PyG's own code, because it has a hook on message",
            "GCNConv calls its linear layers, because lin has a bias",
        )
    ]
    assert "last call it goes to PyG's own code" in conversion_report(model)[0].status
    model(x, edge_index)
    first, second = conversion_report(model)
    assert first.status == "swapped"
    assert "lin has a bias" in second.status


def test_a_lazy_layer_is_no_warning(caplog):
    layer, (x, edge_index, _) = ours.SAGEConv(-1, 4), inputs(dtype=torch.float32)
    assert conversion_report(layer)[0].status == "swapped"
    layer(x, edge_index)
    assert not caplog.records
