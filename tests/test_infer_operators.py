"""What a model may do between its layers under ``infer``, and what is refused by name."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, messy_edges
from test_infer import NODES, SMALL, WIDTH, Net, plain
from torch import nn

from frontgi_torch import infer


def changed_through_a_view(h, x):
    left = h[:, :3]
    h.view(len(h), 4, -1)[:, 0].neg_()
    h.T[1:2].zero_()
    return h + left.sum(1, keepdim=True)


def changed_copy(h, x):
    half = h[:, :12]
    return torch.cat([half, half.contiguous().relu_()], 1)


def changed_aliases(h, x):
    h.contiguous().add_(1)
    h.to(h.dtype).mul_(2)
    h.reshape(len(h), 2, -1).sub_(3)
    F.dropout(h, training=False).data.tanh_()
    h.T.contiguous().zero_()
    (h.T * 2).T.reshape(-1).zero_()
    turned = h.T.contiguous().T + 1
    turned.T.contiguous().neg_()
    return h + turned


def assigned_columns(h, x):
    h[:, [0, 2]] = x[:, :2]
    h[torch.arange(len(h)) % 3 == 0] = 1
    return h


def constant_replaced(h, x):
    scale = torch.ones(WIDTH)
    first = h * scale
    scale.data = scale * 2
    return first + h * scale


def equal_constants(h, x):
    one, other = torch.ones(WIDTH), torch.ones(WIDTH)
    out = h * one + x * other
    other.zero_()
    return out


def per_node(h):
    return torch.linspace(1, 2, len(h))[:, None]


def scripted(expression):
    """A new function, which has not yet run often enough for TorchScript to have fused it."""
    return torch.jit.CompilationUnit(f"def function(x):\n    return {expression}\n").function


def heads(h):
    return h.view(len(h), 4, -1)


def table(*shape):
    return torch.arange(torch.Size(shape).numel()).sin().view(shape)


ACCEPTED = {
    "activations": lambda h, x: F.hardswish(F.logsigmoid(F.rrelu(F.mish(F.gelu(h), True))), True),
    "prelu": lambda h, x: F.prelu(h, table(WIDTH)),
    "where": lambda h, x: torch.where(h > x, h, 0.5).masked_fill_(x < 0, 2) + torch.max(h, x),
    "casts": lambda h, x: (h * table(WIDTH).double().type_as(h)).double().to(x),
    "norms": lambda h, x: F.group_norm(F.rms_norm(F.normalize(h), [WIDTH]), 2),
    "reductions": lambda h, x: h.std(1, keepdim=True) * heads(x).amax((1, 2))[:, None] + h,
    "orders": lambda h, x: h.sort(1)[0].cumsum(1).roll(2, 1) + x.gather(1, x.argsort(1)),
    "top": lambda h, x: torch.zeros_like(h).scatter(1, x.topk(3)[1], h),
    "pieces": lambda h, x: torch.cat([*h.chunk(3, 1)[::-1], *x.split(5, 1)], 1)[:, ::2],
    "glu": lambda h, x: F.glu(torch.hstack([h, x])),
    "columns": lambda h, x: (
        h[:, torch.arange(WIDTH).flip(0)] + x.index_select(1, table(WIDTH).argsort())
    ),
    "all rows": lambda h, x: h[: len(h)] + x[...] + x.new_ones(len(x), 1),
    "padded": lambda h, x: F.pad(h[:, :6].repeat(1, 2), (5, 7)) + x[:, :1].expand_as(x),
    "transposed": lambda h, x: (table(WIDTH, WIDTH) @ h.T).softmax(0).T,
    "products": lambda h, x: (
        (heads(h) @ heads(x).mT @ heads(h)).flatten(1) * (x @ table(WIDTH))[:, None]
    ),
    "einsum": lambda h, x: torch.einsum("nhd,de->nhe", heads(h), table(6, 6)).flatten(1),
    "merged axes": lambda h, x: (h.view(-1, 6).softmax(1) * table(4 * len(h), 1)).view_as(h),
    "nodes second": lambda h, x: (
        (torch.stack([h, x]).flatten(0, 1) @ table(WIDTH, WIDTH)).view(2, *h.shape).sum(0)
    ),
    "lookups": lambda h, x: table(WIDTH, WIDTH)[x.argmax(1)] + F.one_hot(x.argmin(1), WIDTH) + h,
    "per-node constant": lambda h, x: h * per_node(h) + table(WIDTH) + table(*h.shape),
    "permuted": lambda h, x: h[torch.arange(len(h)).flip(0)] + x[torch.ones(len(h)).bool()],
    "copied": lambda h, x: h + torch.asarray(x, copy=True),
    "changed through a view": changed_through_a_view,
    "changed copy": changed_copy,
    "changed aliases": changed_aliases,
    "assigned columns": assigned_columns,
    "constant replaced": constant_replaced,
    "equal constants": equal_constants,
}


def check(model, nodes):
    x, edge_index = torch.randn(nodes, WIDTH), torch.randint(nodes, (2, 3 * nodes))
    expected = plain(model, x, edge_index)
    assert_near(infer(model, x, edge_index, memory_budget=SMALL), expected, 64)
    assert_near(infer(model, x, edge_index, nodes=[nodes - 1]), expected[-1:], 1024)


@pytest.mark.parametrize("between", ACCEPTED.values(), ids=ACCEPTED)
@pytest.mark.parametrize("nodes", [1, 2, 4, WIDTH, NODES])
def test_row_wise_operators_give_the_forward_pass(between, nodes):
    check(Net(between), nodes)


@pytest.mark.parametrize("nodes", [1, 2, 4, WIDTH, NODES])
def test_a_scripted_function_is_not_fused_while_it_is_recorded(nodes):
    swish = scripted("x * x.sigmoid()")
    check(Net(lambda h, x: swish(h)), nodes)


@pytest.mark.parametrize("between", [changed_through_a_view, changed_aliases, ACCEPTED["einsum"]])
def test_a_forward_under_inference_mode(between):
    model = Net(between)
    model.forward = torch.inference_mode()(model.forward)
    check(model, NODES)


class OverHeads(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, h, x):
        out = self.module(heads(h))
        return (out[0] if isinstance(out, tuple) else out).flatten(1)


MODULES = {
    "GRU": lambda: nn.GRU(6, 3, 2, batch_first=True, bidirectional=True),
    "transformer": lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    "convolution": lambda: nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.MaxPool1d(2)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)),
}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_modules_that_take_each_node_as_a_sample(make):
    # By default cuDNN may use TF32, and whether it does depends on the number of rows.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check(Net(OverHeads(make())), NODES)


@pytest.mark.parametrize(
    "layout", [torch.clone, lambda x: x.T.contiguous().T, lambda x: x.repeat(1, 2)[:, :WIDTH]]
)
def test_the_layout_of_x_decides_what_is_a_copy_and_x_stays(layout):
    def doubled(x):
        return torch.cat([x.contiguous().mul_(2), x], 1)

    x = torch.randn(NODES, WIDTH)
    given = layout(x)
    assert_near(infer([doubled], given, None), doubled(layout(x)))
    assert torch.equal(given, x)


def assigned_by_number(h, x):
    h[10:] = 1
    return h


def data_replaced(h, x):
    h.data = 2 * h
    return h


def edited_by(edit):
    def between(h, x):
        scale = table(WIDTH).cpu()
        first = h.cpu() * scale
        edit(scale)
        return (first + h.cpu() * scale).to(x.device)

    return between


def error_caught(h, x):
    with contextlib.suppress(Exception):
        h = h - h.mean(0)
    return h


# Each with the words that its refusal must have.
REFUSED = [
    ("mean", lambda h, x: h - h.mean(0)),
    ("mean", error_caught),
    ("max", lambda h, x: h / h.max()),
    ("softmax", lambda h, x: h.softmax(0)),
    ("softmax", lambda h, x: h.T.softmax(1).T),
    ("renorm", lambda h, x: h.renorm(2, 1, 10.0)),
    ("roll", lambda h, x: h.roll(1)),
    ("roll", lambda h, x: h * (x[:, :1] > 0).roll(1, 0)),
    ("flip", lambda h, x: h.flip(0)),
    ("cumsum", lambda h, x: h.cumsum(0)),
    ("slice", lambda h, x: torch.cat([h[10:], h[:10]])),
    ("slice", assigned_by_number),
    ("pad", lambda h, x: F.pad(h, (0, 0, 1, -1))),
    ("index", lambda h, x: h[x.argmax(1)]),
    ("index_select", lambda h, x: h.index_select(0, x.argmax(1))),
    ("scatter", lambda h, x: h.scatter(1, torch.zeros(1, 1).long(), 5.0)),
    ("mm", lambda h, x: h @ (h.T @ h)),
    ("mm", lambda h, x: table(len(h), len(h)) @ h),
    ("mm", lambda h, x: h @ x.T @ table(*h.shape)),
    ("add", lambda h, x: h[:, :1] + x[:, 0]),
    ("view", lambda h, x: h.view(2, -1).view_as(x)),
    ("view", lambda h, x: h.view(torch.int32).float()),
    ("unsqueeze_", lambda h, x: h.unsqueeze_(0)[0]),
    ("sum", lambda h, x: h if h.sum() > 0 else x),
    ("equal", lambda h, x: h if torch.equal(h, x) else x),
    ("tolist", lambda h, x: torch.tensor(h.tolist())),
    ("numpy", lambda h, x: torch.from_numpy(h.cpu().numpy())),
    ("data", data_replaced),
    ("batch_norm", lambda h, x: F.batch_norm(h, None, None, training=True)),
    ("layer_norm", lambda h, x: F.layer_norm(h.bfloat16(), h.shape).float()),
    ("triu", lambda h, x: h.triu(-100)),
    ("randn_like", lambda h, x: h + torch.randn_like(h)),
    ("randn", lambda h, x: h + torch.randn(h.shape)),
    ("dropout", lambda h, x: torch.dropout(h, 1e-4, True)),
    ("add_", lambda h, x: torch.zeros(h.shape).add_(h)),
    ("in place", edited_by(lambda scale: scale.mul_(2))),
    ("in place", edited_by(lambda scale: scale.data.mul_(2))),
    ("in place", edited_by(lambda scale: scale.numpy().fill(2))),
    ("mean", lambda h, x: scripted("x - x.mean(0)")(h)),
]


@pytest.mark.parametrize("words, between", REFUSED, ids=[words for words, _ in REFUSED])
@pytest.mark.parametrize("nodes", [WIDTH, NODES])
def test_all_else_is_refused_by_name(words, between, nodes):
    model, x, edge_index = Net(between), torch.randn(nodes, WIDTH), messy_edges(nodes)
    chance = torch.get_rng_state()
    with pytest.raises(ValueError, match=f"^model .*because .*{words}"):
        infer(model, x, edge_index)
    assert torch.equal(chance, torch.get_rng_state())
