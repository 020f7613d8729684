"""Whatever a user has done to a layer, the drop-in gives what the stock layer gives."""

import contextlib
import logging
from collections import Counter

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import CASES, NODES, WIDTH, every_captured_drop_in, every_drop_in, inputs, on_points
from support import assert_near, operators_run
from torch.utils._pytree import tree_map_only
from touches import TOUCHES

import frontgi_torch.nn as ours
from frontgi_torch import conversion_report, convert
from frontgi_torch.drop_ins.layer import DROP_INS

pytestmark = pytest.mark.usefixtures("reference_search")


def gradients(layer, out, *leaves):
    leaves = [leaf for leaf in (*leaves, *layer.parameters()) if leaf.requires_grad]
    if not out.requires_grad:
        return ()
    outer = torch.linspace(-1, 2, out.numel()).view_as(out).to(out.dtype)
    return torch.autograd.grad(out, leaves, outer, retain_graph=True, materialize_grads=True)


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


class Recording:
    """Calls a layer with tensors that are the user's own, and keeps them."""

    def __init__(self, layer, trained):
        self.layer, self.trained, self.given = layer, trained, []

    def __call__(self, *args, **kwargs):
        def own(tensor):
            if tensor.is_floating_point():
                trains = self.trained in (len(self.given), "all")
                tensor = tensor.detach().requires_grad_(trains)
                self.given.append((tensor, tensor := tensor.clone()))
            return tensor

        args, kwargs = tree_map_only(torch.Tensor, own, (args, kwargs))
        return self.layer(*args, **kwargs)


@every_drop_in
@pytest.mark.parametrize("trained", [None, 0, 1, "all"])
@pytest.mark.parametrize("frozen", [False, True])
def test_an_argument_that_the_peers_backward_does_not_read_may_be_overwritten(
    case, trained, frozen
):
    def run(layer, x, graph, weight):
        """For no argument and then for each: the gradients once torch has missed its change."""
        caller = Recording(layer.eval().requires_grad_(not frozen), trained)
        out = case.call(caller, x, graph, weight)
        leaves = [leaf for leaf, _ in caller.given]
        found = [gradients(layer, out, *leaves)]
        for _, tensor in caller.given:
            tensor.data.neg_()
            found.append(gradients(layer, out, *leaves))
            tensor.data.neg_()
        return found

    (expected, *theirs), (_, *mine) = (side() for side in each_side(case, run))
    for their_grads, my_grads in zip(theirs, mine, strict=True):
        if all(map(torch.equal, their_grads, expected)):
            torch.testing.assert_close(my_grads, expected)


@every_drop_in
@pytest.mark.parametrize("grad", [False, True])
def test_a_result_is_contiguous_and_no_view_wherever_the_peers_is(case, grad):
    def run(layer, x, graph, weight):
        with torch.set_grad_enabled(grad):
            return case.call(layer, x, graph, weight)

    theirs, mine = (side() for side in each_side(case, run))
    assert mine.is_contiguous() or not theirs.is_contiguous()
    assert theirs._is_view() or not mine._is_view()


@every_drop_in
@pytest.mark.parametrize("unread", ["sends nothing", "has no edge"])
def test_nan_in_an_unread_row_stays_out_of_what_is_finite_in_the_peer(case, unread):
    if case.call is on_points:
        pytest.skip("its search reads every row")
    x, edge_index, weight = inputs()
    kept = (edge_index[0] != 7) & ((edge_index[1] != 7) | (unread == "sends nothing"))
    x[7], found = torch.nan, []
    for library in case.libraries():
        layer, leaves = case.build(library).eval(), [x.clone(), weight[kept]]
        [leaf.requires_grad_() for leaf in leaves]
        out = case.call(layer, leaves[0], case.graph(edge_index[:, kept]), leaves[1])
        found.append([out, *gradients(layer, out, *leaves)])
    for theirs, mine in zip(*found, strict=True):
        assert mine[theirs.isfinite()].isfinite().all()


def errors(results, exact):
    return [float((found - right).norm()) for found, right in zip(results, exact, strict=True)]


def assert_as_precise(draw, dtype):
    """``draw()`` gives our results, the peer's and the exact ones, for new inputs.

    Two orders of the same sums differ by a small factor, where a cancellation loses digits. Rounding
    may also flip a choice, such as a neighbour or a side of a kink, on either side. So most of three
    draws must hold.
    """
    failures = Counter()
    for _ in range(3):
        mine, theirs, exact = draw()
        for index, (own, peers) in enumerate(
            zip(errors(mine, exact), errors(theirs, exact), strict=True)
        ):
            failures[index] += not own <= 8 * (peers + torch.finfo(dtype).eps * exact[index].norm())
    assert max(failures.values()) < 2, failures


@every_drop_in
@pytest.mark.parametrize("clouds", [1, 2])
def test_far_from_the_origin_it_is_as_precise_as_the_peer(case, clouds):
    sides, (peer, ours) = torch.arange(NODES) % clouds, case.libraries()
    draws = [inputs(dtype=torch.float32) for _ in range(3)]

    def run(library, dtype, x, edge_index, weight):
        layer, kept = (
            case.build(library, torch.float32).to(dtype),
            sides[edge_index].diff(dim=0)[0] == 0,
        )
        for name, first in layer.named_parameters():
            if name == "nn.0.weight" and first.size(1) >= 2 * WIDTH:  # of the differences alone
                first.data.chunk(2, 1)[0].zero_()
        x = (x + 3000 * (1 - 2 * sides[:, None])).to(dtype).requires_grad_()
        out = case.call(layer.eval(), x, case.graph(edge_index[:, kept]), weight[kept].to(dtype))
        return [out.detach(), *gradients(layer, out, x)]

    def draw():
        given, ways = (
            draws.pop(),
            [(ours, torch.float32), (peer, torch.float32), (peer, torch.float64)],
        )
        return [run(*way, *given) for way in ways]

    assert_as_precise(draw, torch.float32)


@every_drop_in
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_stock_dtype_and_its_precision(case, dtype, device):
    def run(layer, x, graph, weight, casts):
        with torch.autocast(device, dtype, casts):
            out = case.call(layer.eval(), x.requires_grad_(), graph, weight)
        return [out.detach(), *gradients(layer, out, x)]

    if case.is_dgl and dtype == torch.float16:
        pytest.skip("DGL has no float16 on the CPU")
    if case in [CASES[name] for name in ("dgl sage", "dgl gat", "dgl gatv2", "gravnet")]:
        pytest.skip("the peer mixes dtypes that it cannot combine, or searches in 16 bits")
    (peer, ours), draws = case.libraries(), [inputs(dtype=torch.float32) for _ in range(3)]

    def draw():
        x, edge_index, weight = draws.pop()
        mine, theirs, exact = (
            run(case.build(library, torch.float32), x, case.graph(edge_index), weight, casts)
            for library, casts in [(ours, True), (peer, True), (peer, False)]
        )
        assert [t.dtype for t in mine] == [t.dtype for t in theirs]
        assert_near(mine[0].to(dtype), theirs[0], 48)
        return mine, theirs, exact

    assert_as_precise(draw, dtype)


@every_drop_in
def test_a_converted_layer_is_still_the_stock_class_and_runs_on_the_kernels(case):
    layer, (x, edge_index, weight) = case.build(case.libraries()[0]), inputs()
    stock_class = type(layer)
    assert type(convert(layer)) is stock_class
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
@pytest.mark.sampled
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


def test_a_call_that_runs_no_kernel_is_never_reported_as_swapped():
    x, edge_index, _ = inputs(dtype=torch.float32)
    linear, reverse = torch.nn.Linear(2 * WIDTH, 3), {"flow": "target_to_source"}
    for layer, arguments in [
        (pyg.EdgeConv(linear, **reverse), (x, edge_index)),
        (pyg.EdgeConv(linear), (x[None], edge_index)),
        (pyg.PointNetConv(linear, **reverse), (x, x, edge_index)),
        (pyg.GINEConv(torch.nn.Identity()), (x, edge_index, x[:1])),
        (pyg.GCN2Conv(WIDTH, 0.1), (x, x[:, :1], edge_index)),
        (pyg.FiLMConv(WIDTH, 3), (x, edge_index)),
        (pyg.FiLMConv(WIDTH, 3, 2), (x, edge_index, edge_index[0] % 2)),
    ]:
        with operators_run() as names:
            convert(layer)(*arguments)
        ran = any(name.startswith(("frontgi::aggregate", "frontgi::reduce")) for name in names)
        assert ran or conversion_report(layer)[0].status != "swapped", layer


@pytest.mark.parametrize("layer", [pyg.GCNConv, pyg.GATConv, pyg.ClusterGCNConv])
def test_a_layer_that_was_explained_before_its_conversion_runs_on_the_kernels(layer):
    layer = layer(WIDTH, 3)
    layer.explain = True
    layer.explain = False
    with operators_run() as names:
        convert(layer, capture=True)(*inputs(dtype=torch.float32)[:2])
    assert "frontgi::aggregate" in names or "frontgi::_convert_graph" in names
    assert conversion_report(layer)[0].status == "swapped"


def test_verbose_speaks_of_a_model_without_graph_layers(capsys):
    convert(torch.nn.Sequential(torch.nn.Linear(4, 4)), verbose=True)
    assert "no graph layer" in capsys.readouterr().out


def test_a_lazy_layer_is_no_warning(caplog):
    layer, (x, edge_index, _) = ours.SAGEConv(-1, 4), inputs(dtype=torch.float32)
    assert conversion_report(layer)[0].status == "swapped"
    layer(x, edge_index)
    assert not caplog.records
