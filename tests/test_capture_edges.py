"""Captured gathers, arithmetic and scatters, against the same code in eager torch."""

import copy
import random

import edge_code
import pytest
import torch
from edge_code import arguments, model_of, outcome
from support import assert_near, messy_edges, operators_run
from torch.profiler import ProfilerActivity, profile

from benchmarks.research import EquivariantLayer
from frontgi_torch import conversion_report, convert


def check(source, dtype=torch.int64, edges=(50, 83)):
    """Gives the operators that ran, or None if eager torch raises too."""
    stock = model_of(source).train(random.random() < 0.7)
    ours, names = convert(copy.deepcopy(stock), capture=True), set()
    for count, orders in zip(edges, (1, 2), strict=False):
        given = arguments(count, 11 + orders, dtype=dtype)
        try:
            # With int32, the backward of torch's own scatters is wrong.
            expected = outcome(stock, [*given[:-1], given[-1].long()], orders)
        except RuntimeError as error:
            assert any(
                word in str(error) for word in ("inplace", "view size", "single memory", "int64")
            )
            return None
        if not names:
            ours(*(each.clone().requires_grad_() for each in given[:-1]), given[-1])
        with operators_run() as ran:
            actual = outcome(ours, given, orders)
        assert (status := conversion_report(ours).capture).startswith("captured"), status
        for pair in zip(actual, expected, strict=True):
            assert_near(*pair, 1 << 16)
        assert actual[0].is_contiguous() or not expected[0].is_contiguous()
        names |= ran
    return names


def check_seed(seed):
    random.seed(seed), torch.manual_seed(seed)
    source = edge_code.random_source()
    try:
        return check(
            source,
            random.choice([torch.int64] * 3 + [torch.int32]),
            random.choice([(50, 83)] * 6 + [(0, 1), (7, 2)]),
        )
    except Exception as error:
        raise AssertionError(f"seed {seed}\n{source}") from error


@pytest.mark.parametrize("block", range(4))
def test_random_programs(block, request):
    count = 150 if request.config.option.all else 5
    found = [check_seed(block * 1000 + seed) for seed in range(count)]
    assert sum("frontgi::_formula" in (names or ()) for names in found) > count / 3


def program(*lines):
    return "\n    ".join(
        ["def forward(self, x, y, e, w, edge_index):", "j, i = edge_index", *lines]
    )


SUM = "return [torch.zeros_like(y).index_add_(0, i, m)]"
FORMS = {
    "difference": "m = 0.5 * (y[i] - x[j])",
    "network": "m = self.norm(self.linear(F.silu(self.wide(torch.cat([y[i], x[j], e], 1)))))",
    "softmax": "m = utils.softmax(x[j] + e, i, num_nodes=len(y)) * x[j]",
    "gate": "m = torch.sigmoid(y[i] + x[j] + e) * x[j]",
    "film": "gamma, beta = torch.cat([y, y * y], 1)[i].chunk(2, -1); m = (gamma * x[j] + beta).relu()",
    "pairs": "return [(x[j] * y[i]).sum(-1)]",
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("form", FORMS)
def test_common_forms_make_no_tensor_of_edges_by_channels(form):
    source, edges = program(FORMS[form], SUM), 40_000
    assert "frontgi::_formula" in check(source, edges=(edges,))
    model, given = convert(model_of(source), capture=True), arguments(edges)
    given[0].requires_grad_(), given[1].requires_grad_()
    model(*given)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        model(*given)[0].sum().backward()
    sizes = [event.self_cpu_memory_usage for event in profiler.events()]
    is_copied = form in (
        "network",
        "softmax",
        "gate",
    )  # backward reads e, which the user may change
    assert sum(size >= given[2].nbytes for size in sizes) == is_copied


@pytest.mark.parametrize("middle", ["x[j]", "x[j] - x[i]"])
def test_a_linear_layer_moves_to_the_nodes_unless_it_takes_a_difference(middle):
    stock = model_of(
        program(f"m = self.wide(torch.cat([y[i], {middle}, e], 1)).tanh()", SUM)
    ).float()
    given, ours = arguments(400), convert(copy.deepcopy(stock), capture=True)
    given[0] += 1e6 * ("-" in middle)
    given = [*(each.float() for each in given[:-1]), given[-1]]
    assert_near(ours(*given)[0], stock(*given)[0], 64)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        ours(*given)
    rows = {each.input_shapes[0][0] for each in profiler.events() if each.name.endswith("::update")}
    assert rows - {400} == ({9} if "-" in middle else {9, 11})


@pytest.mark.parametrize(
    "change", ["m[:, 1] = 0; a, b = m.chunk(2, 1)", "a, b = m[:, :4], m[:, 4:]; m[:, 1] = 0"]
)
def test_a_piece_sees_a_change_to_its_whole(change):
    assert check(program("m = x[j] * e", change, "m = torch.cat([b, a + 1], 1)", SUM), edges=(50,))


@pytest.mark.cpu_only
def test_a_few_rows_of_a_large_table_do_not_copy_it():
    model, given = (
        convert(model_of(program("m = self.linear(x[j]).tanh()", SUM)), capture=True),
        arguments(50, 9000),
    )
    model(*given)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        model(*given)[0].sum().backward()
    assert max(event.self_cpu_memory_usage for event in profiler.events()) < given[0].nbytes / 4


def test_nan_in_a_row_that_no_edge_reads_reaches_no_gradient():
    stock, given = model_of(program(FORMS["network"], SUM)), arguments(60)
    given[1][-1] = torch.nan
    actual = outcome(convert(copy.deepcopy(stock), capture=True), given, 1)
    torch.testing.assert_close(actual, outcome(stock, given, 1))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("row", "bad"), [(0, 11), (0, -12), (1, 9), (1, -1)])
def test_an_index_out_of_range_raises_as_in_torch(row, bad):
    stock, given, errors = model_of(program(FORMS["gate"], SUM)), arguments(60), []
    ours = convert(copy.deepcopy(stock), capture=True)
    ours(*given)
    given[-1][row, 7] = bad
    for model in (stock, ours):
        with pytest.raises((IndexError, RuntimeError)) as error:
            model(*given)
        errors.append((error.type, str(error.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("edges", [60, 40_000])
def test_inputs_and_results_may_change_before_backward(edges):
    source = program("m = (self.linear(x[j] + e) + y[i] + self.shift).tanh()", "return [m * 1]")
    stock, found = model_of(source), []
    given = arguments(edges)
    for model in (stock, convert(copy.deepcopy(stock), capture=True)):
        leaves = [each.clone().requires_grad_() for each in given[:3]]
        inner = [each * 1 for each in leaves]
        [out] = model(*inner, *given[3:])
        [each.data.zero_() for each in (*inner, model.shift, out)]
        found.append(torch.autograd.grad(out.sum(), [*leaves, model.linear.weight]))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("mode", ["inference", "autocast", "bfloat16"])
def test_other_modes_and_dtypes(mode):
    stock, given = model_of(program(FORMS["network"], "m = m.to(y.dtype)", SUM)), arguments(60)
    dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
    stock, given = stock.to(dtype), [*(each.to(dtype) for each in given[:-1]), given[-1]]
    ours, device = convert(copy.deepcopy(stock), capture=True), given[0].device.type
    with (
        torch.inference_mode(mode == "inference"),
        torch.autocast(device, torch.bfloat16, mode == "autocast"),
        operators_run() as ran,
    ):
        [actual], [expected] = ours(*given), stock(*given)
    assert actual.dtype == expected.dtype and ran & {"frontgi::_formula", "frontgi::aggregate"}
    assert_near(actual.bfloat16() if mode == "autocast" else actual, expected, 64)


class ForceField(torch.nn.Module):
    """Dynamo cannot read a call of autograd, so its layers are captured on their own."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([EquivariantLayer(16), EquivariantLayer(16)])

    def forward(self, h, edge_index, pos):
        moved = pos
        for layer in self.layers:
            h, moved = layer(h, edge_index, moved)
        return torch.autograd.grad(h.square().sum(), pos, create_graph=True)[0]


def test_a_force_field_is_trained_on_the_kernels():
    stock, found = ForceField().double(), []
    given = (
        torch.randn(20, 16).double(),
        messy_edges(20),
        torch.randn(20, 3).double().requires_grad_(),
    )
    for model in (stock, convert(copy.deepcopy(stock), capture=True)):
        with operators_run() as ran:
            loss = model(*given).square().sum()
            found.append(torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True))
    torch.testing.assert_close(*found)
    assert "frontgi::_formula" in ran and "layers.0, layers.1" in conversion_report(model).capture


SPREAD = "k = i[:, None].repeat(1, WIDTH); k[:, 0] = 0"
UNCOUNTED = {
    "spread scatter": (SPREAD, "return [torch.zeros_like(y).scatter_add(0, k, x[j])]"),
    "spread gather": (SPREAD, "m = y.gather(0, k).tanh()", SUM),
    "data": ("m = x[j] + y[i]; m.data.clamp_(-0.1, 0.1); m = self.linear(m)", SUM),
    "data of a source": ("h = x * 2; m = h[j].tanh(); h.data.mul_(3)", SUM),
    "foreach": ("h = x * 2; m = h[j].tanh(); torch._foreach_mul_([h], 2.0)", SUM),
    "detach_": ("h = x * 2; m = h[j].tanh(); h.detach_()", SUM),
    "norm": ("m = (x[j] - self.batch.running_mean).tanh(); y = self.batch(y)", SUM),
}


@pytest.mark.parametrize("lines", UNCOUNTED.values(), ids=UNCOUNTED)
def test_a_change_that_the_passes_could_miss(lines):
    stock, given = model_of(program(*lines)), arguments(50)
    stock.batch = torch.nn.BatchNorm1d(edge_code.WIDTH).double()
    ours = convert(copy.deepcopy(stock), capture=True)
    torch.testing.assert_close(outcome(ours, given, 1), outcome(stock, given, 1))


@pytest.mark.parametrize(
    "lines",
    [
        ["m = x[j] - y[i]", "return [self.linear(m).tanh(), self.norm(m) * e]"],
        ["return [(x[j] * y[i] * self.shift).sum(1)]"],
        ["return [self.wide(torch.cat([x[j], y[i], e], 1)).tanh()]"],
    ],
)
def test_backward_needs_no_more_than_torchs(lines):
    """Each result has a backward pass of its own, after the edges and the weights have changed."""
    stock, given, found = model_of(program(*lines)), arguments(50), []
    for model in (copy.deepcopy(stock), convert(stock, capture=True)):
        results = model(*given[:-1], edge_index := given[-1].clone())
        with torch.no_grad():
            edge_index.zero_(), model.linear.weight.mul_(2), model.wide.weight.mul_(2)
        for result in results:
            result.sum().backward()
        found.append([each.grad for each in model.parameters()])
    torch.testing.assert_close(*found)
