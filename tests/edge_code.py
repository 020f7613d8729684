"""Random programs of gathers, arithmetic along edges and scatters, as users spell them."""

import random

import torch
import torch.nn.functional as F
import torch_geometric.utils as utils
from torch import nn

HEADS, CHANNELS = 2, 4
WIDTH = HEADS * CHANNELS

GATHERS = [
    "{x}[{i}]", "{x}[{i}, :]", "{x}.index_select(0, {i})", "torch.index_select({x}, -2, {i})",
    "{x}[{i} - len({x})]", "{x}.gather(0, {i}.long()[:, None].expand(-1, WIDTH))",
]  # fmt: skip
BY_HEAD = "{a}.view(-1, HEADS, CHANNELS)"
STEPS = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / (1 + {b}.square())", "torch.sub({a}, {b})",
    "0.5 * {a}", "1 - {a}", "-{a} / 3", "{a} ** 2", "2 / ({a}.pow(2) + 1).sqrt()", "{a} * w[:, None]",
    "{a} * self.scale", "{a} + self.shift", "{a}.sigmoid() * {b}", "torch.tanh({a})", "F.softplus({a}, 2)",
    "{a}.tanh().exp()", "F.silu({a})", "F.gelu({a})", "F.elu({a})", "F.leaky_relu({a}, 0.2)", "{a}.relu()",
    "self.linear({a})", "{a} @ self.linear.weight", "self.wide(torch.cat([{a}, {b}, e], -1))",
    "self.linear({a} + {b})", "self.norm({a})", "{a}.detach() * {b}", "{a}.clone()", "{a}.contiguous()",
    "{a} * ({a} * {b}).sum(-1, keepdim=True).sigmoid()", "{a} - {b}.mean(1).unsqueeze(1)",
    f"({BY_HEAD} * {BY_HEAD.replace('a', 'b', 1)}.sum(-1)[..., None]).flatten(1)",
    f"({BY_HEAD} - {BY_HEAD}.mean(1, keepdim=True)).reshape(-1, WIDTH)",
    "torch.cat({a}.chunk(2, -1)[::-1], 1)", "torch.cat([{a}[:, 3:], {b}[:, :3]], dim=1)",
    "{a} * {b}[:, 2:3]", "{a}.split([1, WIDTH - 1], dim=1)[0] * {b}", "{a}[:, :CHANNELS].repeat(1, HEADS)",
    "torch.stack([{a}, {b}], 2).sum(2)", "utils.softmax({a}, i, num_nodes=len(y)) * {b}",
    "F.dropout({a}, 0.3, self.training)",
    # No formula has these.
    "{a}.sin()", "{a} - {b}.mean(0)", "{a}.flip(0)", "{a}.cumsum(1) / 4", "{a} * len({b}) / 50",
    "torch.zeros_like({a}) + {b}", "{a}.t().contiguous().t() * {b}",
]  # fmt: skip
CHANGES = [
    "{a} += {b}", "{a}.mul_(0.5)", "{a}.relu_()", "F.leaky_relu({a}, 0.1, True)", "{a}[:, 1] = 0",
    "{a}.view(-1).add_(1)", "x.mul_(2)", "e.add_(1)", "torch.set_grad_enabled(False)\n{a} = {a} * 2\n"
    "torch.set_grad_enabled(True)",
]  # fmt: skip
SPREAD = "i.long().unsqueeze(-1).expand_as({a})"
SCATTERS = [
    "y.new_zeros(len(y), WIDTH).index_add_(0, i, {a})", "y.index_add(0, i, {a})",
    f"torch.zeros_like(y).scatter_add_(0, {SPREAD}, {{a}})", "(y * 2).index_add_(0, i, {a})",
    "torch.zeros(y.shape, dtype=y.dtype).scatter_add(0, i.long().view(-1, 1).repeat(1, WIDTH), {a})",
    *(f"torch.zeros_like(y).scatter_reduce(0, {SPREAD}, {{a}}, '{name}', include_self={own})"
      for name, own in [("mean", False), ("amax", False), ("sum", True), ("amin", True), ("sum", False)]),
    *(f"utils.scatter({{a}}, i.long(), 0, len(y), '{name}')" for name in ("sum", "mean", "min")),
]  # fmt: skip


def random_source():
    lines, known = ["x, y, e = x * 1, y * 1, e * 1", "j, i = edge_index"], ["e"]

    def assign(expression):
        lines.append(f"v{len(lines)} = {expression}")
        return lines[-1].split()[0]

    outputs = []
    for _ in range(random.randint(1, 2)):
        for x, index in random.sample([("x", "j"), ("y", "i"), ("x", "j")], random.randint(1, 3)):
            known.append(assign(random.choice(GATHERS).format(x=x, i=index)))
        for _ in range(random.randint(0, 4)):
            names = {"a": random.choice(known[-2:]), "b": random.choice(known)}
            if random.random() < 0.15:
                lines += random.choice(CHANGES).format(**names).split("\n")
            else:
                known.append(assign(random.choice(STEPS).format(**names)))
        sums = [assign(random.choice(SCATTERS).format(a=a)) for a in known[-random.randint(1, 2) :]]
        lines.append(f"y = {' + '.join(sums)}")
        outputs += random.sample(known, random.random() < 0.4)
    results = f"[{', '.join(['y', *outputs])}]"
    lines.append(f"return {results}" if random.random() < 0.5 else f"return [torch.cat({results})]")
    return "\n    ".join(["def forward(self, x, y, e, w, edge_index):", *lines])


def model_of(source):
    names = {
        "torch": torch,
        "F": F,
        "utils": utils,
        "HEADS": HEADS,
        "CHANNELS": CHANNELS,
        "WIDTH": WIDTH,
    }
    exec(source, names := names | {"__name__": __name__})
    model = type("Written", (nn.Module,), {"forward": names["forward"]})()
    model.linear, model.wide = nn.Linear(WIDTH, WIDTH), nn.Linear(3 * WIDTH, WIDTH)
    model.norm, model.scale = nn.LayerNorm(WIDTH), nn.Parameter(torch.tensor(0.7))
    model.shift = nn.Parameter(torch.randn(1, WIDTH))
    nn.init.uniform_(model.norm.weight, 0.5, 2), nn.init.normal_(model.norm.bias)
    return model.double()


def arguments(edges, sources=11, targets=9, dtype=torch.int64):
    sizes = [(sources, WIDTH), (targets, WIDTH), (edges, WIDTH), (edges,)]
    ids = torch.stack([torch.randint(sources, (edges,)), torch.randint(targets - 1, (edges,))])
    return [*(torch.randn(size).double() for size in sizes), ids.to(dtype)]


def outcome(model, given, orders=2):
    """The results, and each order of derivatives."""
    torch.manual_seed(1)
    leaves = [each.clone().requires_grad_() for each in given[:-1]]
    found = latest = model(*leaves, given[-1])
    leaves += model.parameters()
    for order in range(orders):
        loss = sum(
            (each * torch.arange(each.numel()).view_as(each).cos()).asinh().sum() for each in latest
        )
        if not loss.requires_grad:
            break
        latest = torch.autograd.grad(
            loss, leaves, create_graph=order + 1 < orders, materialize_grads=True
        )
        found = [*found, *latest]
    return [each.detach() for each in found]
