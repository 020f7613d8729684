"""When a model is captured, and that its program gives what its Python would, whatever comes later."""

import contextlib
import copy
import gc
import sys
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from small_models import NODES, WIDTH, Calling, Net, capture_of, inputs, outcome
from support import messy_edges, operators_run
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.architectures import MoleculeGIN
from frontgi_torch import convert
from frontgi_torch.capture import guard, program

pytestmark = pytest.mark.cpu_only


def twins(stock=None, capture=True):
    stock = (Net() if stock is None else stock).double()
    return convert(copy.deepcopy(stock), capture=capture), stock


def doubled(nodes=NODES):
    x, edge_index = inputs(nodes)
    return x.double(), edge_index


def assert_same(models, *arguments, **tolerances):
    found = [
        (outcome(model, *arguments), [*model.buffers()], torch.get_rng_state()) for model in models
    ]
    torch.testing.assert_close(*found, **tolerances)


def is_native(model):
    return "one native program" in capture_of(model)


def captures_of(model):
    return model._frontgi.guard._captures


@pytest.mark.parametrize("most", [10**6, 400], ids=["native", "either"])
def test_it_is_captured_once_for_each_mode_whatever_the_sizes(most, monkeypatch):
    monkeypatch.setitem(program.MOST_NATIVE, False, most)
    ours, stock = models = twins()
    for nodes in (70, WIDTH, 300, 33):
        for training in (True, False):
            assert_same([model.train(training) for model in models], *doubled(nodes))
            assert capture_of(ours).startswith("captured")
            assert is_native(ours) == (4 * nodes + 6 <= most)
    assert captures_of(ours) == 2
    arguments = doubled()
    torch.testing.assert_close(ours.forward(*arguments), stock(*arguments))
    assert capture_of(ours).startswith("captured")


def test_by_default_it_is_captured_after_the_same_count_of_calls_in_every_run():
    counts, arguments = [], inputs()
    for _ in range(2):
        model, calls = convert(Net()), 0
        while not is_native(model):
            model(*arguments)
            calls += 1
        counts.append(calls)
    assert 60 < counts[0] == counts[1] < 1000


def halved(x):
    return x / 2


LATER = {
    "a hook": lambda m, patch: m.norm.register_forward_hook(lambda *a: a[2].sin()),
    "a hook on a message": lambda m, patch: m.first.register_message_forward_hook(lambda *a: -a[2]),
    "a hook on a fused part": lambda m, patch: m.second.lin_l.register_forward_pre_hook(
        lambda _, a: -a[0]
    ),
    "a backward hook": lambda m, patch: m.norm.register_full_backward_hook(
        lambda _, g, __: (2 * g[0],)
    ),
    "a hook on a weight": lambda m, patch: m.first.bias.register_hook(halved),
    "a replaced module": lambda m, patch: setattr(m, "norm", nn.Tanh()),
    "a replaced forward": lambda m, patch: setattr(m.norm, "forward", halved),
    "an attribute": lambda m, patch: setattr(m, "scale", 3.0),
    "an option of a layer": lambda m, patch: setattr(m.first, "normalize", False),
    "F patched": lambda m, patch: patch.setattr(F, "dropout", lambda x, *_: x.cos()),
    "torch patched": lambda m, patch: patch.setattr(torch, "batch_norm", lambda x, *_: x.cos()),
    "a method of tensors patched": lambda m, patch: patch.setattr(torch.Tensor, "relu", halved),
    "a class patched": lambda m, patch: patch.setattr(pyg.SAGEConv, "message", lambda _, x_j: -x_j),
    "a base patched": lambda m, patch: patch.setattr(
        pyg.MessagePassing, "update", lambda _, inputs: -inputs
    ),
    "a frozen weight": lambda m, patch: m.first.lin.weight.requires_grad_(False),
    "a new weight": lambda m, patch: setattr(m.first, "bias", nn.Parameter(m.first.bias + 1)),
    "new data": lambda m, patch: setattr(m.first.bias, "data", m.first.bias.data + 1),
    "reloaded": lambda m, patch: m.load_state_dict(
        {k: v * 2 for k, v in m.state_dict().items()}, assign=True
    ),
    "a part in the other mode": lambda m, patch: m.norm.eval(),
    "a parametrisation": lambda m, patch: nn.utils.parametrizations.weight_norm(m.second.lin_r),
}


@pytest.mark.parametrize("change", LATER.values(), ids=LATER)
def test_a_change_after_the_capture_shows(change, monkeypatch):
    models, arguments = twins(), doubled()
    assert_same(models, *arguments)
    assert is_native(models[0])
    with monkeypatch.context() as patch:
        for model in models:
            change(model, patch)
        assert_same(models, *arguments)
    if not any(key.endswith("patched") for key, value in LATER.items() if value is change):
        return
    assert_same(models, *arguments)


def test_another_dtype_autocast_device_and_an_edit_through_numpy_after_the_capture():
    models, (x, edge_index) = twins(), doubled()
    assert_same(models, x, edge_index)
    edge_index.numpy()[0, :9] = 5
    assert_same(models, x, edge_index)
    assert_same([model.float() for model in models], x.float(), edge_index, rtol=1e-3, atol=1e-2)
    with torch.autocast("cpu", torch.bfloat16):
        mine, theirs = (outcome(model, x.float(), edge_index)[0] for model in models)
    assert mine.dtype == theirs.dtype and (mine - theirs).abs().max() < 0.05 * theirs.abs().max()
    with torch.inference_mode():
        torch.testing.assert_close(
            *(model.eval()(x.float(), edge_index) for model in models), rtol=0, atol=0.05
        )
    dense = convert(nn.Sequential(nn.Linear(WIDTH, 3), nn.ReLU()), capture=True)
    dense(x.float())
    assert dense.to("meta")(x.float().to("meta")).is_meta


def test_threads_share_a_model_while_it_is_captured():
    (ours, stock), found = twins(Net(0.0).eval()), []

    def work(arguments):
        for _ in range(20):
            found.append(torch.allclose(ours(*arguments), stock(*arguments)))

    threads = [threading.Thread(target=work, args=[doubled(30 + at)]) for at in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert found == [True] * 60 and is_native(ours)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_may_span_the_switch(reentrant):
    ours, stock = twins(capture=False)
    (x, edge_index), grads = doubled(), []
    for model in (ours, stock):
        torch.manual_seed(0)
        leaf = x.detach().requires_grad_()
        out = checkpoint(model, leaf, edge_index, use_reentrant=reentrant)
        (convert(model, capture=True) if model is ours else model)(leaf, edge_index)
        out.square().sum().backward()
        grads.append(leaf.grad)
    torch.testing.assert_close(*grads)


def test_second_derivatives_and_a_second_backward():
    found, (x, edge_index) = [], doubled()
    for model in twins():
        torch.manual_seed(0)
        leaf = x.detach().requires_grad_()
        out = model(leaf, edge_index).square().sum()
        first = torch.autograd.grad(out, leaf, retain_graph=True)[0]
        force = torch.autograd.grad(out, leaf, create_graph=True)[0]
        second = torch.autograd.grad(force.square().sum(), [leaf, *model.parameters()])
        found.append((first, force, second, [*model.buffers()], torch.get_rng_state()))
    torch.testing.assert_close(*found)


class Counted(Net):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x, edge_index, pick):
        self.seen.append(len(x))
        return super().forward(x, edge_index).index_select(0, pick)


def test_an_error_is_the_stock_models_and_nothing_happens_twice():
    models, (x, edge_index), found = twins(Counted()), doubled(), []
    for model in models:
        torch.manual_seed(0)
        errors = []
        for width, pick in [(3, 0), (WIDTH, 0), (WIDTH, NODES)]:
            model.seen.clear()
            try:
                model(x[:, :width].detach(), edge_index, torch.tensor([0, pick]))
            except (RuntimeError, IndexError) as error:
                errors.append(type(error))
            assert model.seen == [NODES]
        found.append((errors, [*model.buffers()], torch.get_rng_state()))
    assert found[0][0] == found[1][0] == [RuntimeError, IndexError]
    torch.testing.assert_close(found[0][1:], found[1][1:])


def long_loop(x):
    for _ in range(5000):
        x = x.sin()
    return x


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (long_loop, "more than 1,500 calls"),
        (lambda x: x if x.sum() > 0 else -x, "Dynamo cannot read it"),
        (lambda x: x * float(x.detach().numpy().sum()), "Dynamo cannot read it"),
        (lambda x: x + torch.compiler.is_compiling(), "asks whether it is being compiled"),
    ],
)
def test_it_gives_up_at_once_and_says_why(function, why):
    models = twins(Calling(function))
    for _ in range(2):
        assert_same(models, doubled()[0])
    assert why in capture_of(models[0]) and captures_of(models[0]) == 1


def test_it_gives_up_on_programs_that_keep_being_invalidated():
    ours, stock = models = twins(Calling(nn.LeakyReLU()))
    for step in range(12):
        ours.function.negative_slope = stock.function.negative_slope = step / 10
        assert_same(models, doubled()[0])
    assert "keep being invalidated" in capture_of(ours)
    assert captures_of(ours) == guard.MOST_WASTED + 1


def test_the_parts_are_captured_if_the_whole_cannot_be():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, x, edge_index):
            return self.net(x if x.sum() > 0 else -x, edge_index)

    models = twins(Branching())
    assert_same(models, *doubled())
    assert capture_of(models[0]).endswith("these parts are captured: net")


def test_a_batch_may_be_the_argument():
    class OnBatches(Net):
        def forward(self, data):
            return pyg.global_mean_pool(super().forward(data.x, data.edge_index), data.batch)

    ours, stock = twins(OnBatches().eval())
    for count in (3, 5, 4):
        batch = Batch.from_data_list([Data(*doubled(9 + at)) for at in range(count)])
        torch.testing.assert_close(ours(batch), stock(batch))
    assert is_native(ours) and captures_of(ours) == 1


@pytest.mark.parametrize("looks", [False, True])
def test_a_sparse_matrix_may_be_the_graph_unless_the_model_looks_at_its_type(looks):
    class Passing(Net):
        def forward(self, x, adj_t):
            return super().forward(x, adj_t), adj_t

    class Looking(Net):
        def forward(self, x, adj_t):
            return super().forward(x if isinstance(adj_t, torch.Tensor) else -x, adj_t), adj_t

    models = twins((Looking if looks else Passing)(0.0))
    for nodes in (NODES, 33):
        x, edge_index = doubled(nodes)
        adj_t = to_torch_csr_tensor(edge_index.unique(dim=1), size=nodes).double()
        adj_t.values().uniform_()
        (mine, given), (theirs, _) = (model(x, adj_t) for model in models)
        torch.testing.assert_close(
            *((out, torch.autograd.grad(out.square().sum(), x)) for out in (mine, theirs))
        )
        assert given is adj_t and capture_of(models[0]).startswith("captured") != looks


def test_a_matrix_that_repeats_an_entry_is_merged_as_in_pyg():
    adj_t = torch.sparse_csr_tensor([0, 2, 3, 4], [1, 1, 2, 0], torch.ones(4).double(), (3, 3))
    x = torch.randn(3, WIDTH).double()
    torch.testing.assert_close(*(model(x, adj_t) for model in twins(pyg.GATConv(WIDTH, 4))))


def test_dynamo_is_left_as_it_was():
    torch.compiler.reset()
    before, graphs = torch._dynamo.config.get_config_copy(), []
    compiled = torch.compile(Net().eval(), backend=lambda g, _: graphs.append(g) or g.forward)
    arguments = inputs()
    compiled(*arguments)
    count = len(graphs)
    assert_same(twins(), *doubled())
    compiled(*arguments)
    assert len(graphs) == count and torch._dynamo.config.get_config_copy() == before


def test_a_model_outlives_a_reset_of_dynamo():
    models = twins()
    for _ in range(2):
        assert_same(models, *doubled())
        assert is_native(models[0])
        torch.compiler.reset()


@pytest.mark.parametrize("capture", [False, True])
def test_a_call_keeps_nothing_alive(capture):
    model = convert(Net(), capture=capture)
    model(*inputs())
    x, edge_index = inputs()
    gc.disable()
    try:
        references = [weakref.ref(part) for part in (x, edge_index, model(x, edge_index))]
        del x, edge_index
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    references = [weakref.ref(model), weakref.ref(model.first.bias)]
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 2


def test_memory_stays_flat_over_steps_of_varying_size():
    model, counts = convert(Net(), capture=True), []
    for step in range(1500):
        outcome(model, *inputs(20 + step % 97))
        if step in (499, 1499):
            gc.collect()
            counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 500 and captures_of(model) == 1


@contextlib.contextmanager
def python_calls():
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        yield calls
    finally:
        sys.setprofile(None)


def test_a_step_of_five_gin_layers_takes_few_operators_and_python_calls():
    model = convert(MoleculeGIN(WIDTH, 32, 2, 0.5), capture=True)
    x, batch = torch.randn(NODES, WIDTH), torch.arange(NODES) // 9
    for _ in range(2):
        edge_index = messy_edges(NODES)
        with python_calls() as calls:
            model(x, edge_index, batch).sum().backward()
    assert len(calls) <= 150
    assert model._frontgi.guard.last.lowered.operators < 80  # and one converts the graph
    with operators_run() as names:
        model(x, edge_index, batch).sum().backward()
    assert not names & {"aten::batch_norm", "aten::linear", "frontgi::transpose_csr"}


def test_a_bad_option_is_named():
    with pytest.raises(TypeError, match="capture must be"):
        convert(Net(), capture="yes")
