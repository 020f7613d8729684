"""What ``convert`` does to the model's own forward, and what it must leave alone."""

import copy
import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from support import assert_near, messy_edges, operators_run
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

from frontgi_torch import Graph, convert, functional

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("no_size_is_too_small")]

NODES, WIDTH = 70, 8


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


class Net(nn.Module):
    scale: float

    def __init__(self, p: float = 0.5):
        super().__init__()
        self.first, self.second = pyg.GCNConv(WIDTH, WIDTH), pyg.SAGEConv(WIDTH, 3)
        self.norm, self.p, self.scale = nn.BatchNorm1d(WIDTH), p, 2.0

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.norm(self.first(x, edge_index)).relu() + x
        return self.scale * self.second(F.dropout(h, self.p, self.training), edge_index)


def inputs():
    return torch.randn(NODES, WIDTH, requires_grad=True), messy_edges(NODES)


def outcome(model, x, *rest):
    torch.manual_seed(1)
    model.zero_grad()
    x = x.detach().requires_grad_()
    out = model(x, *rest)
    out.square().sum().backward()
    return out, x.grad, [parameter.grad for parameter in model.parameters()]


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


WEIGHT, BIAS = torch.randn(WIDTH, WIDTH, device="cpu"), torch.randn(WIDTH, device="cpu")
ROUTED = {
    "F.relu": F.relu,
    "torch.relu": lambda x: torch.relu(input=x),
    "Tensor.relu": lambda x: x.relu(),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": nn.ELU(0.7),
    "gelu": F.gelu,
    "gelu_tanh": nn.GELU("tanh"),
    "silu": F.silu,
    "batch_norm": lambda x: F.batch_norm(x, None, None, BIAS, BIAS, True),
    "fixed_norm": lambda x: F.batch_norm(x, BIAS, BIAS.abs()),
    "layer_norm": lambda x: F.layer_norm(x.view(2, -1, WIDTH), [WIDTH], BIAS),
    "linear": lambda x: F.linear(x, WEIGHT, bias=BIAS),
    "residual": lambda x: x + x.sin(),
}
LEFT_TO_TORCH = {
    "in place": lambda x: (F.relu(h := x * 1, inplace=True), h)[1],
    "another layout": lambda x: F.relu(x.T).T.view(-1),
    "integers": lambda x: x * x.long().relu(),
    "a broadcast": lambda x: x + BIAS,
    "a scaled sum": lambda x: torch.add(x, x, alpha=2),
    "promotion": lambda x: x + x.double(),
    "a norm over two axes": lambda x: F.layer_norm(x, x.shape),
    "a norm of sequences": lambda x: F.batch_norm(x[None], None, None, training=True),
    "a vector for a weight": lambda x: F.linear(x, BIAS),
    "a bias that broadcasts": lambda x: F.linear(x, WEIGHT, BIAS[:1]),
    "sparse features": lambda x: x.to_sparse().relu().to_dense(),
    "no dropout": lambda x: F.dropout(x, 0.5, training=False) + F.dropout(x, 0.0)[0],
}


@pytest.mark.parametrize("name", ROUTED | LEFT_TO_TORCH)
def test_a_function_gives_what_torch_gives(name):
    model, x = Calling((ROUTED | LEFT_TO_TORCH)[name]), inputs()[0]
    expected = outcome(model, x)
    with operators_run() as names:
        actual = outcome(convert(model), x)
    assert any(name.startswith("frontgi::") for name in names) == (name in ROUTED)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_batch_norm_keeps_torchs_statistics_and_may_be_called_twice(momentum, dtype):
    norm = nn.BatchNorm1d(WIDTH, momentum=momentum).to(dtype)
    stock = Calling(nn.Sequential(norm, nn.Tanh(), norm))
    model, x = convert(copy.deepcopy(stock)), inputs()[0].to(dtype)
    outcome(model, x), outcome(stock, x)
    for ours, theirs in zip(model.buffers(), stock.buffers(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-2 * (dtype.itemsize == 2) + 1e-9, rtol=0)


def test_torchs_errors_stay():
    for function, x, error in [
        (nn.BatchNorm1d(WIDTH), torch.ones(1, WIDTH), ValueError),
        (nn.LayerNorm(3), torch.ones(NODES, WIDTH), RuntimeError),
        (nn.Linear(WIDTH, 3), torch.ones(NODES, WIDTH).double(), RuntimeError),
        (lambda x: F.dropout(x, 2.0), torch.ones(3), ValueError),
    ]:
        with pytest.raises(error):
            convert(Calling(function))(x)


@pytest.mark.parametrize(
    "dropout",
    [
        F.dropout,
        nn.Dropout(),
        lambda x: torch.dropout(x, 0.5, True),
        lambda x: (F.dropout(h := x * 1, inplace=True), h)[1],
    ],
)
def test_dropout_is_ours_unless_torchs_is_asked_for(dropout):
    model, x = Calling(dropout), inputs()[0]
    theirs, ours = outcome(model, x), outcome(Calling(functional.dropout), x)
    for wanted, expected in [(True, ours), (False, theirs), (True, ours)]:
        torch.testing.assert_close(outcome(convert(model, dropout=wanted), x), expected)


def test_nothing_changes_outside_the_call_nor_in_another_thread():
    x, names = inputs()[0], []

    def elsewhere():
        with Counting() as counting:
            F.dropout(x)
        names.extend(counting.names)

    def forward(error):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        raise error

    for error in (ValueError, KeyboardInterrupt):
        with pytest.raises(error):
            convert(Calling(forward))(error)
        assert _get_current_function_mode_stack() == []
        elsewhere()
    assert "bernoulli_" in names
    assert "epilogue" not in names
    assert "__call__" not in vars(Calling)


def test_a_patched_function_or_a_mode_runs_once_as_before(monkeypatch):
    model, x = convert(Calling(lambda x: F.softmax(F.relu(x), 1))), inputs()[0]
    with BaseTorchFunctionMode(), operators_run() as names:
        expected = model(x)
    assert "frontgi::epilogue" not in names
    monkeypatch.setattr(F, "softmax", lambda *a, real=F.softmax, **k: real(*a, **k) + 1)
    torch.testing.assert_close(model(x), expected + 1)


def test_a_converted_model_is_its_own_class_and_survives_copying():
    model, arguments = convert(Net()), inputs()
    assert isinstance(model, Net)
    assert repr(model) == repr(Net())
    saved = io.BytesIO()
    torch.save(model, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    twins = [copy.deepcopy(model), copy.copy(model), pickle.loads(pickle.dumps(model, 0)), loaded]
    expected = outcome(model, *arguments)[0]
    for twin in twins:
        assert type(twin) is type(model)
        assert torch.equal(outcome(twin, *arguments)[0], expected)
    assert not pickle.loads(pickle.dumps(convert(model, dropout=False)))._frontgi_dropout


def test_a_call_keeps_nothing_alive():
    model, (x, edge_index) = convert(Net()), inputs()
    gc.disable()
    try:
        references = [weakref.ref(part) for part in (model, edge_index, model(x, edge_index))]
        del model, edge_index
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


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
def test_the_layers_and_their_backward_share_one_conversion(form):
    model, (x, edge_index) = convert(Net()), inputs()
    graph = FORMS[form](edge_index)
    with Counting() as counting:
        outcome(model, x, graph)
    assert counting.names.count("build_csr") == (form not in ("adj_t", "Graph"))
    assert counting.names.count("transpose_csr") == 1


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


@pytest.mark.cpu_only
@pytest.mark.parametrize("dropout", [True, False])
def test_an_fx_module_survives_copying_and_recompiling(dropout):
    relation = ("a", "to", "a")
    stock = pyg.to_hetero(ToBeTraced(), (["a"], [relation]))
    inputs = {"a": torch.randn(50, 4)}, {relation: messy_edges(50)}
    model = convert(convert(copy.deepcopy(stock), dropout=not dropout), dropout=dropout)
    recompiled = copy.deepcopy(model)
    recompiled.recompile()
    reloaded = convert(pickle.loads(pickle.dumps(model)), dropout=dropout)
    for each in (model, copy.deepcopy(model), recompiled, reloaded):
        with operators_run() as names:
            each(*inputs)
        assert ("frontgi::epilogue" in names) == dropout
        torch.testing.assert_close(copy.deepcopy(each).eval()(*inputs), stock.eval()(*inputs))
    with operators_run() as names:
        stock.train()(*inputs)
    assert "frontgi::epilogue" not in names
