"""One list of calls drives the gradient, forward-mode, vmap and opcheck tests."""

import pytest
import torch
from support import assert_near, csr_edges, messy_edges, operators_run, public_operators, star_edges
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

import frontgi_torch
from frontgi_torch import ops
from frontgi_torch.functional.attention import Attention, attend
from frontgi_torch.ops import Dense
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.edge_dot import edge_dot
from frontgi_torch.ops.pick_winners import pick_winners
from frontgi_torch.ops.repulsion import Labelled
from frontgi_torch.ops.route import route_back
from frontgi_torch.ops.update import weight_gradient

NODES, WIDTH = 7, 3


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def positive(*shape):
    return (torch.rand(*shape, dtype=torch.float64) + 0.5).requires_grad_()


def square(**fields):
    return csr_edges(messy_edges(NODES, edges=10), NODES, **fields)


def all_coefficients(reduce):
    edges = square(reduce=reduce)

    def call(x, weight, source, target, loop, root, root_scale, bias):
        scaled = edges._replace(
            edge_weight=weight, source_scale=source, target_scale=target, loop_weight=loop
        )
        return ops.aggregate(x, scaled, root, root_scale, bias, "relu")

    factors = [positive(NODES) for _ in range(3)]
    return (
        call,
        normal(NODES, WIDTH),
        normal(len(edges.col)),
        *factors,
        normal(NODES, WIDTH),
        normal(NODES),
        normal(WIDTH),
    )


def bipartite(reduce):
    edge_index = messy_edges(NODES, 5, 10)
    return (
        lambda x, w: frontgi_torch.aggregate(x, edge_index, reduce, w, 5),
        normal(NODES, WIDTH),
        normal(edge_index.size(1)),
    )


def self_term(reduce):
    edges = square(reduce=reduce)
    return lambda x, scale: ops.aggregate(x, edges, None, scale), normal(NODES, WIDTH), normal(1)


def fused(reduce):
    source, target, loop = torch.rand(3, NODES, dtype=torch.float64)
    edges = square(reduce=reduce, source_scale=source, target_scale=target, loop_weight=loop)
    edges = edges._replace(edge_weight=torch.randn(len(edges.col), dtype=torch.float64))
    scale = torch.tensor([1.5], dtype=torch.float64)

    def call(x, weight, root_weight, bias):
        return ops.aggregate_update(x, edges, Dense(weight, bias, "relu"), None, scale, root_weight)

    return call, normal(NODES, WIDTH), normal(WIDTH, WIDTH), normal(WIDTH, WIDTH), normal(WIDTH)


def fused_mlp():
    edges = square()

    def call(x, root, scale, weight, second, bias):
        return ops.aggregate_update(
            x, edges, Dense(weight, None, "relu"), root, scale, None, Dense(second, bias)
        )

    return (
        call,
        normal(NODES, WIDTH),
        normal(NODES, WIDTH),
        normal(1),
        normal(4, WIDTH),
        normal(2, 4),
        normal(2),
    )


def dense():
    def call(x, weight, root, root_weight, bias):
        return ops.update(x, Dense(weight, bias, "relu"), root, root_weight)

    return call, normal(NODES, WIDTH), normal(4, WIDTH), normal(NODES, 2), normal(4, 2), normal(4)


def norm(loops):
    edges = csr_edges(messy_edges(NODES, edges=10).unique(dim=1), NODES)

    def call(weight):
        return torch.cat(ops.gcn_norm(edges.rowptr, edges.col, weight, loops, 2.0, torch.float64))

    return call, positive(len(edges.col))


def dots(routed):
    edges = square(reduce="max", loop_weight=torch.ones(NODES))
    winner = pick_winners(torch.randn(NODES, WIDTH), edges)[1] if routed else None
    return (
        lambda left, right: edge_dot(left, right, edges, winner),
        normal(NODES, WIDTH),
        normal(NODES, WIDTH),
    )


def routed():
    edges = square(reduce="max", loop_weight=torch.ones(NODES))
    winner = pick_winners(torch.randn(NODES, WIDTH), edges)[1]
    return (
        lambda grad, w: route_back(grad, winner, edges._replace(edge_weight=w), grad),
        normal(NODES, WIDTH),
        normal(len(edges.col)),
    )


def distances(bipartite, cosine):
    batch, query_batch = (
        torch.tensor([0, 1, 0, 0, 1, 0, 0]),
        torch.tensor([1, 0, 2, 0]) if bipartite else None,
    )

    def call(x, queries=None):
        index, distance = ops.select_knn(
            x, 3, queries=queries, batch=batch, query_batch=query_batch, cosine=cosine
        )
        return distance.where(index >= 0, 0)

    return call, normal(NODES, WIDTH), *[normal(4, WIDTH)] * bipartite


def repelling():
    hits, centres = torch.arange(NODES), torch.arange(4)

    def call(x, at, charge):
        points = Labelled(x / 2, 2 * hits // NODES, hits % 4)
        return ops.repulsion(points, Labelled(at / 2, centres // 2, centres), charge)

    return call, normal(NODES, 2), normal(4, 2), normal(4)


def choices():
    """The calls of the operators that have no derivative."""
    x, splits = torch.randn(9, 3), torch.tensor([0, 4, 9])
    box = torch.eye(3).view(1, 9), torch.ones(1, 3, dtype=torch.bool)
    return {
        native.neighbour_edges.default: (x, None, None, None, 3, 1.0, False, False, True, "auto"),
        native.farthest_points.default: (x, splits, 0.5, None),
        native.claim_balls.default: (x, splits, x[:, 0] > 0, 1.0),
        native.periodic_edges.default: (x, *box, None, 0.7),
    }


def gravnet():
    index = torch.tensor([[0, 3, 1], [6, -1, -1], [-1, -1, -1], [2, 3, -1]])
    return (
        lambda h, distance: ops.gravnet_reduce(h, index, distance / 10),
        normal(NODES, WIDTH),
        positive(4, 3),
    )


def epilogue(kind, activation):
    def call(x, residual, weight, bias):
        given = (torch.zeros_like(bias), torch.ones_like(bias)) if kind == "fixed" else (None, None)
        affine = (None, None) if kind == "none" else (weight, bias)
        rest = (1e-5, activation, 0.3, 0.25, torch.tensor(7), residual)
        return native.epilogue(x, *given, kind, *affine, *rest)[0] + weight * bias

    return call, normal(NODES, WIDTH), normal(NODES, WIDTH), normal(WIDTH), normal(WIDTH)


def attending(kind):
    edges, loops = square(), kind != "dot"

    def call(query, key, vectors, attr, weight):
        scoring = Attention(kind, 2, loops, 0.2, list(vectors), attr, weight)
        return attend(scoring, edges, query, key, key * vectors.sum(), weight[:, 0])[0]

    slots = len(edges.col) + loops * NODES
    return call, normal(NODES, 2), normal(NODES, 2), normal(3, 2), normal(slots, 1), normal(2, 1)


def messages(activation, multiplies, statistics):
    edges = square()
    count = len(edges.col)
    order, scale = torch.randperm(count), torch.rand(count, dtype=torch.float64)

    def call(x, edge):
        message = ops.Message(edge, order, multiplies, None, None, activation, 0.3, scale)
        shift = x[:1].cos().expand(edges.rowptr.size(0) - 1, -1) if statistics else None
        return ops.reduce_messages(x, edges, message, statistics, shift)

    return call, normal(NODES, 2), normal(count, 2)


def projected_messages():
    edges = square()

    def call(x, attr, weight):
        return ops.reduce_messages(
            x, edges, ops.Message(None, None, False, attr, weight, "relu"), False
        )

    return call, normal(NODES, WIDTH), normal(len(edges.col), 2), normal(2, WIDTH)


CALLS = {
    "messages-product": (messages, "none", True, False),
    "messages-gelu": (messages, "gelu", False, False),
    "messages-statistics": (messages, "leaky_relu", True, True),
    "messages-projected": (projected_messages,),
    **{f"attention-{kind}": (attending, kind) for kind in ("additive", "gated", "dot")},
    **{
        f"epilogue-{kind}-{activation}": (epilogue, kind, activation)
        for kind, activation in zip(
            ["none", "none", "batch", "layer", "fixed", "batch", "layer"],
            ops.ACTIVATIONS,
            strict=True,
        )
    },
    **{
        f"{make.__name__}-{reduce}": (make, reduce)
        for make in (all_coefficients, bipartite, self_term, fused)
        for reduce in ("sum", "mean", "max", "min")
    },
    **{f"norm-{loops}": (norm, loops) for loops in ("keep", "add", "as_stored")},
    "fused_mlp": (fused_mlp,),
    "update": (dense,),
    "weight_gradient": (lambda: (weight_gradient, normal(NODES, 2), normal(NODES, WIDTH)),),
    "edge_dot": (dots, False),
    "edge_dot-routed": (dots, True),
    "route": (routed,),
    **{
        f"distances-{bipartite=}-{cosine=}": (distances, bipartite, cosine)
        for bipartite in (False, True)
        for cosine in (False, True)
    },
    "gravnet": (gravnet,),
    "repulsion": (repelling,),
}


@pytest.fixture(params=CALLS.values(), ids=CALLS)
def case(request):
    make, *options = request.param
    function, *inputs = make(*options)
    return function, tuple(inputs)


def test_first_and_second_derivatives(case):
    assert gradcheck(*case, check_forward_ad=True)
    # On a GPU, a decomposition's scatter adds in any order, so two runs differ in the last bits.
    nondet_tol = 1e-12 * case[1][0].is_cuda
    assert gradgradcheck(*case, check_fwd_over_rev=True, fast_mode=True, nondet_tol=nondet_tol)


def test_each_input_alone(case):
    function, inputs = case
    together = torch.autograd.grad(function(*inputs).sum(), inputs)
    for index, expected in enumerate(together):
        alone = [
            tensor if other == index else tensor.detach() for other, tensor in enumerate(inputs)
        ]
        assert_near(torch.autograd.grad(function(*alone).sum(), alone[index])[0], expected)


def test_torch_func_transforms(case):
    function, inputs = case
    every = tuple(range(len(inputs)))
    expected = torch.autograd.functional.jacobian(function, inputs)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function, every)(*inputs), expected)

    def loss(first):
        return function(first, *inputs[1:]).square().sum()

    expected = torch.autograd.functional.hessian(loss, inputs[0])
    torch.testing.assert_close(torch.func.hessian(loss)(inputs[0]), expected)
    samples = torch.stack([inputs[0], 2 * inputs[0]]).detach()
    torch.testing.assert_close(
        torch.vmap(loss)(samples), torch.stack([loss(sample) for sample in samples])
    )


def test_forward_mode_nests(case):
    function, inputs = case

    def loss(*tensors):
        return function(*tensors).square().sum()

    directions = tuple(torch.randn_like(tensor) for tensor in inputs)
    curvature = torch.func.jvp(
        lambda *at: torch.func.jvp(loss, at, directions)[1], inputs, directions
    )[1]
    products = torch.autograd.functional.hvp(loss, inputs, directions)[1]
    torch.testing.assert_close(
        curvature, sum((p * d).sum() for p, d in zip(products, directions, strict=True))
    )


class NativeCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "frontgi":
            self.calls.setdefault(op, args)
        return op(*args, **(kwargs or {}))


def native_calls(function, inputs):
    with NativeCalls() as recorder:
        with torch.no_grad():
            function(*inputs)
        function(*inputs).sum().backward()
    return recorder.calls


def every_operators_call():
    calls = {}
    for make, *options in CALLS.values():
        function, *inputs = make(*options)
        calls |= native_calls(function, inputs)
    calls |= choices()
    assert {op.name() for op in calls} == public_operators()
    return calls


def test_opcheck_every_operator():
    for op, args in every_operators_call().items():
        leaves = [
            a.detach()
            .clone()
            .requires_grad_(a.is_floating_point() and a.numel() > 0 and op not in choices())
            if torch.is_tensor(a)
            else a
            for a in args
        ]
        torch.library.opcheck(op, leaves)


def test_a_hidden_layer_trains_on_the_tuned_kernels_without_storing_its_aggregate():
    function, *inputs = fused("sum")
    with operators_run() as forward:
        out = function(*inputs)
    with operators_run() as backward:
        out.sum().backward()
    assert {name for name in forward if name.startswith("frontgi::")} == {
        "frontgi::aggregate_update"
    }
    one_by_one = {"frontgi::aggregate", "frontgi::update", "frontgi::weight_gradient"}
    assert "frontgi::_layer_gradients" in backward or one_by_one <= backward
    assert not {"aten::mm", "aten::addmm", "aten::index_add_"} & backward


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("width", [1, 7, 37, 70])
def test_float32_gradients_on_a_hub(isa, strategy, reduce, width):
    edge_index = star_edges(5000)
    x, weight, outer = torch.randn(5001, width), torch.randn(10_000), torch.randn(5001, width)

    def gradients(dtype, function):
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (x, weight)]
        return torch.autograd.grad(function(*inputs), inputs, outer.to(dtype))

    def reference(x, weight):
        messages = weight[:, None] * x[edge_index[0]]
        index = edge_index[1, :, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce(
            0, index, messages, reduce.replace("max", "amax"), include_self=False
        )

    ours = gradients(
        torch.float32, lambda x, weight: frontgi_torch.aggregate(x, edge_index, reduce, weight)
    )
    for actual, expected in zip(ours, gradients(torch.float64, reference), strict=True):
        assert_near(actual, expected, 64)


def test_a_scripted_call_is_not_silently_constant_in_forward_mode():
    scripted, edge_index = torch.jit.script(frontgi_torch.aggregate), messy_edges(NODES)
    x, direction = torch.randn(2, NODES, WIDTH)
    tangent = torch.func.jvp(lambda x: scripted(x, edge_index), (x,), (direction,))[1]
    # Forward mode takes the decomposition, whose order of adding is not fixed on a GPU.
    assert_near(tangent, scripted(direction, edge_index), 4 * x.is_cuda)


def test_aggregation_keeps_neither_input_nor_output_for_backward():
    leaf = torch.randn(NODES, WIDTH, requires_grad=True)
    x = 2 * leaf
    x += frontgi_torch.aggregate(x, torch.tensor([[0], [1]])).mul_(3)
    x.sum().backward()
    assert leaf.grad[:, 0].tolist() == [8] + [2] * (NODES - 1)
