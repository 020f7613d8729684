"""The backward that takes one pass, against float64 and against the kernels one by one."""

import pytest
import torch
from support import assert_near, csr_edges, messy_edges, operators_run, star_edges

import frontgi_torch.nn
from frontgi_torch import ops
from frontgi_torch.ops import Dense
from frontgi_torch.ops.core.library import native

pytestmark = pytest.mark.cpu_only

NODES = 5000
SHAPES = [(64, 64), (100, 7), (37, 33), (1, 1), (520, 3)]


def layer(kind):
    edge_index = torch.cat([messy_edges(NODES), star_edges(NODES - 1)], 1)
    scales = {name: torch.rand(NODES) for name in ("source_scale", "target_scale", "loop_weight")}
    weighted = csr_edges(edge_index, NODES, edge_weight=torch.rand(edge_index.size(1)), **scales)
    return {
        "linear": lambda x, w, b, _: ops.update(x, Dense(w, b)),
        "relu": lambda x, w, b, _: ops.update(x, Dense(w, b, "relu")),
        "gcn": lambda x, w, b, _: ops.aggregate_update(x, weighted, Dense(w, b)),
        "sage": lambda x, w, b, root_weight: ops.aggregate_update(
            x,
            weighted._replace(reduce="mean"),
            Dense(w, b, "relu"),
            None,
            b[:1].detach(),
            root_weight,
        ),
    }[kind]


def gradients(function, tensors, grad, **options):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    found = torch.autograd.grad(function(*leaves), leaves, grad, allow_unused=True, **options)
    return [each for each in found if each is not None]


def arguments(inputs, outputs):
    sizes = (NODES, inputs), (outputs, inputs), (outputs,), (outputs, inputs)
    return [torch.randn(size) for size in sizes], torch.randn(NODES, outputs)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["linear", "relu", "gcn", "sage"])
def test_it_equals_the_backward_that_can_be_differentiated(isa, kind, shape):
    function, (tensors, grad) = layer(kind), arguments(*shape)
    expected = gradients(function, tensors, grad, create_graph=True)
    for ours, theirs in zip(gradients(function, tensors, grad), expected, strict=True):
        assert_near(ours, theirs, 256)


@pytest.mark.parametrize("kind", ["linear", "relu", "gcn", "sage"])
def test_threads_and_strategy_change_no_bit(kind, set_threads, monkeypatch):
    function, (tensors, grad) = layer(kind), arguments(40, 34)
    set_threads(1)
    with operators_run() as names:
        expected = gradients(function, tensors, grad)
    assert "frontgi::_layer_gradients" in names
    for threads, strategy in [(2, "nodes"), (7, "nodes"), (2, "features")]:
        set_threads(threads)
        monkeypatch.setenv("FRONTGI_STRATEGY", strategy)
        assert all(map(torch.equal, gradients(function, tensors, grad), expected))


@pytest.mark.parametrize("kind", ["relu", "gcn", "sage"])
@pytest.mark.parametrize("density", [0.02, 0.22, 1])
def test_zeros_nan_and_strides(kind, density):
    function, (tensors, grad) = layer(kind), arguments(24, 24)
    grad = (grad * (torch.rand_like(grad) < density)).t().contiguous().t()
    grad[17, 3], tensors[0][4000, 5] = torch.nan, torch.inf
    expected = gradients(function, tensors, grad, create_graph=True)
    for ours, theirs in zip(gradients(function, tensors, grad), expected, strict=True):
        assert_near(ours, theirs, 256)


@pytest.mark.parametrize("spoiled", [None, 0, 1, 3], ids=["finite", "x", "weight", "root weight"])
@pytest.mark.parametrize("seeds", [20, 1500])
def test_nodes_whose_gradient_comes_only_along_edges(isa, seeds, spoiled):
    edges = csr_edges(torch.stack([torch.randint(NODES, (9000,)), torch.arange(9000) // 6]), NODES)
    tensors, grad = arguments(40, 34)
    grad[seeds:] = 0
    if spoiled is not None:
        tensors[spoiled][-2, 5] = torch.inf

    def sage(x, weight, bias, root_weight):
        return ops.aggregate_update(x, edges, Dense(weight, bias), None, None, root_weight)

    expected = gradients(sage, tensors, grad, create_graph=True)
    for ours, theirs in zip(gradients(sage, tensors, grad), expected, strict=True):
        assert_near(ours, theirs, 256)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
def test_a_layer_that_narrows_has_one_backward_and_the_bits_of_inference(name):
    conv, x = getattr(frontgi_torch.nn, name)(40, 7), torch.randn(NODES, 40, requires_grad=True)
    out = conv(x, edge_index := messy_edges(NODES))
    with torch.no_grad():
        assert torch.equal(out, conv(x, edge_index))
    with operators_run() as names:
        out.backward(torch.ones_like(out))
    assert "frontgi::_layer_gradients" in names
    assert not names & {"frontgi::aggregate", "frontgi::weight_gradient"}


def test_autocast_does_not_cast_a_narrow_gcn_there_and_back():
    conv, x = frontgi_torch.nn.GCNConv(40, 40), torch.randn(NODES, 40)
    expected = conv(x, edge_index := messy_edges(NODES))
    with torch.autocast("cpu"):
        assert torch.equal(conv(x, edge_index), expected)


def test_wrong_arguments_are_refused():
    grad, x, weight, absent = torch.ones(9, 2), torch.ones(9, 3), torch.ones(2, 3), [None] * 8
    for call in [
        (grad, x[1:], weight, None, True, *absent),
        (grad, x, weight.t(), None, True, *absent),
        (grad, x, weight, weight, True, *absent),
        (grad.half(), x.half(), weight.half(), None, True, *absent),
        (grad, x, weight, None, True, None, torch.arange(10), torch.arange(9) + 1, *absent[3:]),
    ]:
        with pytest.raises((RuntimeError, ValueError, IndexError)):
            native._layer_gradients(*call)
