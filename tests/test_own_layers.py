"""``convert`` on a user's own MessagePassing layer, against the same layer left alone."""

import copy
import importlib.util
import itertools
import pickle
import random
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from support import assert_near, messy_edges, operators_run
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, degree

from frontgi_torch import conversion_report, convert, infer

NODES, HEADS, CHANNELS = 20, 2, 3
KERNELS = {
    f"frontgi::{op}"
    for op in ("aggregate", "head_sum", "reduce_messages", "difference_sum", "_formula")
}

TEMPLATE = """
import torch
import torch.nn.functional as F
from torch_geometric.nn import MessagePassing

class {name}(MessagePassing):
    def __init__(self, **options):
        super().__init__(node_dim=0, **options)
        self.act, self.tanh = torch.nn.LeakyReLU(0.3, inplace=True), torch.nn.Tanh()
        self.lin, self.flag = torch.nn.Linear({channels}, {channels}), True

    def forward(self, x, edge_index, w, h, e, absent=None):
        return self.propagate(edge_index, x=x, w=w, h=h, e=e, absent=absent)

    def message(self, x_j, x_i, w, h, e, absent):
{body}
"""

W, H = "w.view(-1, 1, 1)", "h.unsqueeze(-1)"
ACTIVATIONS = [
    "({}).relu()", "F.relu({})", "torch.relu({})", "F.elu({}, 0.7)", "F.gelu({})", "F.silu({})",
    "F.gelu({}, approximate='tanh')", "F.leaky_relu({}, negative_slope=0.1)", "self.act({})",
]  # fmt: skip
# The walker has programs for these, and the others become formulas.
WALKED = [
    "x_j", f"x_j * {W}", f"{W} * x_j", f"{H} * x_j", "x_j * e", "torch.mul(e, x_j)", "x_j + e", "e + x_j",
    "x_j - x_i", f"{H} * x_j * {W}", f"{W} * F.relu(x_j + self.lin(e))", "(x_j * e).relu()",
    "x_j if absent is None else absent * x_j", f"x_j * {W} if self.training else x_j + e",
    "x_j * e if self.flag else x_j", *(form.format("x_j + e") for form in ACTIVATIONS),
]  # fmt: skip
OTHERS = [
    "x_i - x_j", "x_j * x_j", "x_i", "x_j + x_i", "2 * x_j", "x_j - e", "x_j / 2", "self.tanh(x_j + e)",
    "self.lin(x_j)", "torch.cat([x_i, x_j], -1)", f"x_j + {W}", f"(x_j * {W}).relu()", f"x_j * {W} + e",
    "x_j * e + self.lin(e)", "x_j * e[:1]", "x_j * e[:, :1]", "x_j.sum(-1, keepdim=True) * e", "e",
    "(x_j + e).relu() * e", "F.dropout(x_j, 0.5, self.training)", "(x_j - x_i).relu()",
]  # fmt: skip

names = (f"Generated{number}" for number in itertools.count())


def written(folder, body, **options):
    name = next(names)
    source = TEMPLATE.format(name=name, channels=CHANNELS, body=textwrap.indent(body, " " * 8))
    (path := folder / f"{name}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    sys.modules[name] = module  # PyG and Dynamo look it up
    return getattr(module, name)(**options).double()


def captured(stock):
    return convert(copy.deepcopy(stock), capture=True)


def outcome(layer, edge_index, tensors, pair):
    """Without duplicate edges, only the zeros of a ReLU tie, and those pass no gradient."""
    torch.manual_seed(0)
    x, root, *by_edge = leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    out = layer((x, root) if pair else x, edge_index, *(tensor * 1 for tensor in by_edge))
    outer = torch.linspace(-1, 2, out.numel()).view_as(out).double()
    return out, torch.autograd.grad(
        out, [*leaves, *layer.parameters()], outer, materialize_grads=True
    )


def runs_on_kernels(stock, pair=False):
    """Checks the converted layer against it first. None if PyG's backward meets a change in place."""
    targets = 13 if pair else NODES
    edge_index = messy_edges(NODES, targets).unique(dim=1)
    edge_index = edge_index[:, torch.randperm(edges := edge_index.size(1))]
    shapes = [
        (NODES, HEADS, CHANNELS),
        (targets, HEADS, CHANNELS),
        (edges,),
        (edges, HEADS),
        (edges, HEADS, CHANNELS),
    ]
    tensors, ours = (
        [torch.randn(shape).double() for shape in shapes],
        captured(stock),
    )
    try:
        expected = outcome(stock, edge_index, tensors, pair)
    except RuntimeError as error:
        assert "inplace" in str(error)
        return None
    with operators_run() as ran:
        actual = outcome(ours, edge_index, tensors, pair)
    torch.testing.assert_close(actual, expected)
    fused = conversion_report(ours)[0].status == "swapped"
    assert not fused or ran & KERNELS
    return fused


AGGREGATORS = ["sum", "mean", "max", "min", ["mean", "std", "max"], "var"]


@pytest.mark.parametrize("message", WALKED + OTHERS)
def test_each_form(message, tmp_path, captures):
    for index in captures(range(len(AGGREGATORS)), (WALKED + OTHERS).index(message)):
        flow = ["source_to_target", "target_to_source"][index % 3 == 1]
        stock = written(tmp_path, f"return {message}", aggr=AGGREGATORS[index], flow=flow)
        stock.train(index % 2 == 0).flag = index % 4 < 2
        assert runs_on_kernels(stock, pair=index in (2, 3, 5))


def random_body():
    """A few statements, each of which builds on some earlier value."""
    known, lines = ["x_j"], []
    for index in range(random.randint(1, 3)):
        value, other = (
            random.choice(known),
            random.choice([W, H, "e", "e", "x_i", "self.lin(e)", "0.5"]),
        )
        forms = [
            f"{value} * {other}",
            f"{other} * {value}",
            f"{value} + {other}",
            f"{value} - {other}",
        ]
        expression = random.choice(forms + [random.choice(ACTIVATIONS).format(value)] * 2)
        name = random.choice([f"m{index}", value])
        if name == value and random.random() < 0.5:
            condition = random.choice(["self.flag", "not self.training", "absent is not None"])
            lines.append(f"if {condition}:\n    {name} = {expression}")
        else:
            lines.append(f"{name} = {expression}")
        known.append(name)
        lines += [random.choice(["e.mul_(2)", f"{name} += 1", "self.kept = h"])] * (
            random.random() < 0.1
        )
    return "\n".join([*lines, f"return {random.choice(known[-2:])}"])


def test_random_messages(tmp_path, request):
    found = []
    for seed in range(300 if request.config.option.all else 24):
        random.seed(seed)
        body, aggr = random_body(), random.choice(["sum", "mean", ["sum", "var"]])
        stock = written(tmp_path, body, aggr=aggr).train(random.random() < 0.5)
        stock.flag = random.random() < 0.5
        try:
            found.append(runs_on_kernels(stock))
        except (AssertionError, RuntimeError) as error:
            raise AssertionError(body) from error
    assert found.count(True) > len(found) / 2


@pytest.mark.parametrize("message", ["x_j", "x_j - x_i", f"x_j * {W}", f"{H} * x_j", "x_j * e"])
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_x_and_the_result_may_change_in_place_before_backward(tmp_path, message, aggr):
    stock = written(tmp_path, f"return {message}", aggr=aggr)
    stock.register_forward_hook(lambda layer, arguments, out: arguments[0].add_(out.mul_(1)))
    stock.register_forward_pre_hook(lambda layer, arguments: (arguments[0] * 1, *arguments[1:]))
    assert runs_on_kernels(stock)


@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "std"])
def test_differences_keep_their_precision_and_give_a_plain_tensor(tmp_path, aggr):
    stock = written(tmp_path, "return x_j - x_i", aggr=aggr)
    x, edge_index = torch.randn(NODES, HEADS, CHANNELS) + 1e4, messy_edges(NODES)
    out = captured(stock)(x, edge_index, None, None, None)
    assert_near(out, stock(x.double(), edge_index, None, None, None), 64)
    assert out.is_contiguous() and not out._is_view()


@pytest.mark.parametrize(
    ("name", "arguments", "features"),
    [
        ("SimpleConv", (), lambda x: [(x, 2 * x)]),
        ("FAConv", (4,), lambda x: [x, x]),
        ("PointTransformerConv", (4, 4), lambda x: [x, x[:, :3]]),
        ("SAGEConv", (4, 4, "std", False, True, True), lambda x: [x]),
    ],
)
def test_reversed_flow_takes_the_ends_of_a_pair_as_pyg_does(name, arguments, features):
    stock = getattr(pyg, name)(*arguments, flow="target_to_source")
    inputs = (*features(torch.randn(NODES, 4)), messy_edges(NODES, NODES))
    torch.testing.assert_close(captured(stock)(*inputs), stock(*inputs))


class Tutorial(MessagePassing):
    """The GCN of PyG's guide to writing layers."""

    def __init__(self):
        super().__init__(aggr="add")
        self.lin = nn.Linear(5, 4)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        scale = degree(edge_index[1], x.size(0), dtype=x.dtype).pow(-0.5)
        # propagate_type: (x: Tensor, norm: Tensor)
        return self.propagate(
            edge_index, x=self.lin(x), norm=scale[edge_index[0]] * scale[edge_index[1]]
        )

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return norm.view(-1, 1) * x_j

    def update(self, inputs: Tensor, x: Tensor) -> Tensor:
        return inputs.tanh() + x


def exported(model, *arguments):
    return torch.export.export(model, arguments).module()


USES = {
    "pickle": lambda model, *_: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, *_: copy.deepcopy(model),
    "export": exported,
    "script": lambda model, *_: torch.jit.script(model),
    "trace": lambda model, *arguments: torch.jit.trace(model, arguments),
    "compile": lambda model, *_: torch.compile(model, fullgraph=True, backend="aot_eager"),
}


@pytest.mark.parametrize("use", USES)
def test_a_converted_layer_can_still_be_used_as_before(use):
    stock, arguments = Tutorial(), (torch.randn(NODES, 5), messy_edges(NODES))
    torch.compiler.reset()
    model = USES[use](captured(stock), *arguments)
    with operators_run() as ran:
        torch.testing.assert_close(model(*arguments), stock(*arguments))
    assert ("frontgi::aggregate" in ran) == (use in ("pickle", "deepcopy", "export"))


class BySize(Tutorial):
    def forward(self, x, edge_index):
        out = super().forward(x, edge_index)
        return {"out": out if x.size(0) < 30 else -out, "x": x, "none": None}


def test_an_exported_layer_serves_other_sizes_and_keeps_its_assumptions():
    stock, sizes = BySize(), ({0: torch.export.Dim.AUTO}, {1: torch.export.Dim.AUTO})
    arguments = [(torch.randn(nodes, 5), messy_edges(nodes)) for nodes in (NODES, 9, 40)]
    program = torch.export.export(convert(copy.deepcopy(stock)), arguments[0], dynamic_shapes=sizes)
    assert "frontgi.aggregate" in str(program.graph)
    torch.testing.assert_close(program.module()(*arguments[1]), stock(*arguments[1]))
    with pytest.raises((AssertionError, RuntimeError), match=r"29|30"):
        program.module()(*arguments[2])


def test_infer_autocast_and_an_edge_index():
    stock, x, edge_index = Tutorial(), torch.randn(NODES, 5), messy_edges(NODES)
    ours = captured(stock)
    assert_near(infer(ours, x, edge_index), stock(x, edge_index))
    assert_near(ours(x, EdgeIndex(edge_index, sparse_size=(NODES, NODES))), stock(x, edge_index))
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(ours(x, edge_index), stock(x, edge_index), atol=0.02, rtol=0.02)


def test_hooks_patches_and_explainers_see_pygs_messages_and_then_it_is_fast_again(monkeypatch):
    stock, x, edge_index = Tutorial(), torch.randn(NODES, 5), messy_edges(NODES)
    ours = captured(stock)

    def status():
        torch.testing.assert_close(ours(x, edge_index), stock(x, edge_index))
        return conversion_report(ours)[0].status

    hooks = [layer.register_message_forward_hook(lambda *a: a[2].sin()) for layer in (stock, ours)]
    assert status() != "swapped"
    [hook.remove() for hook in hooks]
    with monkeypatch.context() as patch:
        patch.setattr(Tutorial, "message", lambda self, x_j, norm: x_j.cos())
        assert status() == "swapped"  # and it has the patch's result
    with monkeypatch.context() as patch:
        patch.setattr(MessagePassing, "aggregate", lambda self, inputs, *a, **k: inputs[:NODES])
        assert status() != "swapped"

    config, masks = {"mode": "regression", "task_level": "node", "return_type": "raw"}, []
    for layer in (stock, ours):
        torch.manual_seed(0)
        explainer = Explainer(layer, GNNExplainer(2), "model", config, edge_mask_type="object")
        masks.append(explainer(x, edge_index[:, edge_index[0] != edge_index[1]]).edge_mask)
    torch.testing.assert_close(*masks, atol=1e-3, rtol=0)
    with operators_run() as ran:
        assert status() == "swapped"
    assert "frontgi::aggregate" in ran


def test_a_patched_activation_is_called_on_real_messages(tmp_path, monkeypatch):
    stock = written(tmp_path, "return F.elu(x_j + e)")
    monkeypatch.setattr(F, "elu", lambda z: z.cos())
    assert runs_on_kernels(stock) is not None


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.SimpleConv("mean"),
        lambda: pyg.ClusterGCNConv(5, 4),
        lambda: pyg.WLConvContinuous(),
    ],
)
def test_pygs_other_layers_gain_in_the_same_way(make):
    stock, arguments = make(), (torch.randn(NODES, 5), messy_edges(NODES))
    with operators_run() as ran:
        torch.testing.assert_close(captured(stock)(*arguments), stock(*arguments))
    assert ran & KERNELS
