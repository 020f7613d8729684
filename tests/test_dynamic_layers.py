"""GravNetConv and DynamicEdgeConv against PyG's own layers, which are given a reference search."""

import io

import pytest
import torch
import torch_geometric.nn as pyg
from support import FLOATS, assert_near
from test_pyg_layers import features, results, twins
from torch.utils._python_dispatch import TorchDispatchMode

import frontgi_torch.nn as ours
from frontgi_torch import ops

pytestmark = pytest.mark.usefixtures("reference_search")

LAYERS = {
    "gravnet": lambda nn: nn.GravNetConv(6, 5, 3, 7, k=4),
    "edge max": lambda nn: nn.DynamicEdgeConv(pyg.MLP([12, 9, 5]), k=4),
    "edge mean": lambda nn: nn.DynamicEdgeConv(torch.nn.Linear(12, 5), k=3, aggr="mean"),
    "edge softmax": lambda nn: nn.DynamicEdgeConv(torch.nn.Linear(12, 5), k=3, aggr="softmax"),
}


def calls():
    x, other = (features(count, 6).detach().div(3).requires_grad_() for count in (30, 11))
    batch, other_batch = torch.tensor([0] * 2 + [1] * 28), torch.tensor([0] * 5 + [1] * 6)
    return [
        ((x,), [x]),
        ((x, batch), [x]),
        (((x, other),), [x, other]),
        (((x, other), (batch, other_batch)), [x, other]),
    ]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("scripted", [False, True])
def test_values_and_gradients(name, scripted):
    theirs, layer = twins(LAYERS[name])
    assert repr(layer) == repr(theirs)
    if scripted:
        saved = io.BytesIO()
        torch.jit.save(torch.jit.script(layer), saved)
        layer = torch.jit.load(io.BytesIO(saved.getvalue()))
    for arguments, inputs in calls():
        torch.testing.assert_close(
            results(layer, arguments, inputs), results(theirs, arguments, inputs)
        )


@pytest.mark.parametrize("name", ["gravnet", "edge max"])
@pytest.mark.parametrize("hook", ["message", "linear"])
def test_hooks_are_called(name, hook):
    theirs, layer = twins(LAYERS[name])
    for module in (theirs, layer):
        register = (
            module.register_message_forward_hook
            if hook == "message"
            else list(module.children())[1].register_forward_hook
        )
        register(lambda _, inputs, out: out.tanh())
    for arguments, inputs in calls():
        torch.testing.assert_close(
            results(layer, arguments, inputs), results(theirs, arguments, inputs)
        )


@pytest.mark.parametrize("name", LAYERS)
def test_the_same_seed_gives_the_same_layer_without_pyg_lib(name, monkeypatch):
    torch.manual_seed(1)
    theirs = LAYERS[name](pyg)
    monkeypatch.undo()
    torch.manual_seed(1)
    torch.testing.assert_close(LAYERS[name](ours).state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gravnet", "edge mean"])
def test_autocast_empty_input_and_static_graphs(name, device):
    layer = LAYERS[name](ours)
    with torch.autocast(device, torch.bfloat16):
        out = layer(torch.randn(40, 6))
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())
    assert layer(torch.randn(0, 6)).shape == (0, 5)
    with pytest.raises(ValueError, match="Static graphs"):
        layer(torch.randn(2, 40, 6))


def test_lazy_gravnet():
    layer, x = ours.GravNetConv(-1, 5, 3, 7, k=4), torch.randn(20, 6)
    torch.testing.assert_close(layer(x), layer(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 3, 8, 22, 25, 64])
def test_the_reduction_matches_float64(isa, dtype, width):
    h, index = torch.randn(50, width, dtype=dtype), torch.randint(-20, 50, (40, 3)).clamp(min=-1)
    distance, found = (
        torch.rand(40, 3, dtype=torch.promote_types(dtype, torch.float32)) / 5,
        (index >= 0)[..., None],
    )
    messages = h.double()[index] * (-10 * distance.double()).exp()[..., None]
    mean = messages.where(found, 0).sum(1) / found.sum(1).clamp(min=1)
    most = messages.where(found, -torch.inf).amax(1).where(found.any(1), 0)
    assert_near(ops.gravnet_reduce(h, index, distance), torch.cat([mean, most], 1))


@pytest.mark.cpu_only
def test_an_index_past_the_features():
    arguments = (torch.ones(3, 2), torch.tensor([[0, 1], [2, 3]]), torch.zeros(2, 2))
    with pytest.raises(IndexError, match="edge 3 has source index 3"):
        ops.gravnet_reduce(*arguments)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.elements = max(
            [
                self.elements,
                *(
                    leaf.numel()
                    for leaf in torch.utils._pytree.tree_leaves(result)
                    if torch.is_tensor(leaf)
                ),
            ]
        )
        return result


def test_gravnet_holds_nothing_larger_than_its_table_of_neighbours():
    layer, x = ours.GravNetConv(8, 8, 4, 16, k=40), torch.randn(500, 8, requires_grad=True)
    with LargestTensor() as largest:
        layer(x).sum().backward()
    assert largest.elements == 500 * 40


@pytest.mark.parametrize("name", ["gravnet", "edge max", "edge mean"])
@pytest.mark.parametrize("pair", [False, True])
def test_an_overflow_gives_a_loss_that_a_gradient_scaler_skips(name, pair, device):
    layer, x = LAYERS[name](ours), torch.randn(40, 6)
    x[7] = 1e6
    optimiser, scaler = torch.optim.SGD(layer.parameters(), 1), torch.amp.GradScaler(device)
    before = [parameter.clone() for parameter in layer.parameters()]
    with torch.autocast(device, torch.float16):
        rows = x if name == "gravnet" else x.half()
        loss = layer((rows, rows[:20]) if pair else rows).float().square().mean()
    assert not loss.isfinite()
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    torch.testing.assert_close(list(layer.parameters()), before, rtol=0, atol=0)
