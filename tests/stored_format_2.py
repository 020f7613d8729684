"""The models in tests/stored/format-2. As a program, this writes the files that are missing.

Run it with release 0.2.0.
"""

import importlib
import inspect

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from stored_models import STORED, export, script, write
from torch import Tensor, nn

import frontgi_torch
import frontgi_torch.nn as ours
from frontgi_torch import functional

FOLDER = STORED / "format-2"
PUBLIC = [
    "frontgi_torch",
    "frontgi_torch.functional",
    "frontgi_torch.nn",
    "frontgi_torch.transforms",
]


class Own(pyg.MessagePassing):
    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        # propagate_type: (x: Tensor, edge_attr: Tensor)
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return (x_j + edge_attr).relu()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.gcn, self.norm = Own(), pyg.GCNConv(4, 4, cached=True), nn.BatchNorm1d(4)
        self.model = pyg.GraphSAGE(4, 4, 2, dropout=0.3)
        self.chain = pyg.Sequential("x, e", [(pyg.SGConv(4, 4), "x, e -> x"), nn.Tanh()])
        self.gin = pyg.GINConv(pyg.MLP([4, 5, 4]))

    def forward(self, x, edge_index, edge_attr):
        x = self.norm(self.gcn(self.own(x, edge_index, edge_attr), edge_index))
        x = self.model(F.dropout(x, 0.4, self.training), edge_index)
        return self.gin(self.chain(x, edge_index), edge_index)


class Converted(nn.Module):
    """A user's model, for ``convert``."""

    def __init__(self):
        super().__init__()
        self.encoder, self.pool = Encoder(), ours.global_add_pool
        self.head = nn.Sequential(ours.Linear(4, 3), ours.BatchNorm(3), ours.MLP([3, 3, 2]))

    def forward(self, x, edge_index, edge_attr):
        batch = torch.arange(len(x)) % 3
        return self.head(self.pool(self.encoder(x, edge_index, edge_attr), batch))


class Homogeneous(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.SAGEConv(4, 4)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).relu()


class Heterogeneous(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = pyg.to_hetero(Homogeneous(), (["a"], [("a", "to", "a")]))

    def forward(self, x, edge_index, edge_attr):
        return self.model({"a": x}, {("a", "to", "a"): edge_index})["a"]


class Layers(nn.Module):
    """Attention, messages, epilogues and dropout, whose seed comes from torch's generator."""

    def __init__(self):
        super().__init__()
        self.gat = ours.GATConv(4, 2, 2, dropout=0.2, edge_dim=4)
        self.gatv2 = ours.GATv2Conv(4, 2, 2, dropout=0.2, edge_dim=4)
        self.transformer = ours.TransformerConv(4, 2, 2, edge_dim=4)
        self.gine = ours.GINEConv(nn.Linear(4, 4))
        self.projected = ours.GINEConv(nn.Linear(4, 4), edge_dim=4)
        self.appnp, self.weight = ours.APPNP(2, 0.1), nn.Parameter(torch.rand(4))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        h = self.gatv2(self.gat(x, edge_index, edge_attr), edge_index, edge_attr)
        h = self.gine(self.transformer(h, edge_index, edge_attr), edge_index, edge_attr)
        h = functional.epilogue(h, functional.Norm("batch", self.weight), "gelu", None, 0.3, x)
        h = self.appnp(self.projected(h, edge_index, edge_attr), edge_index)
        h = h + functional.aggregate(h, edge_index, "max", edge_attr)
        return functional.dropout(functional.epilogue(h, None, "relu", None, 0.1), 0.25)


class Clouds(nn.Module):
    def forward(self, pos: Tensor, batch: Tensor) -> list[Tensor]:
        beta, cell = pos[:, :1].sigmoid(), 3 * torch.eye(3, dtype=pos.dtype)
        edge_index, shifts = frontgi_torch.periodic_radius_graph(pos, 1.0, cell, True, batch)
        loss = frontgi_torch.condensation_loss(beta, pos, (pos[:, 1] * 2).long(), batch)
        return [
            frontgi_torch.fps(pos, batch, 0.4, False),
            frontgi_torch.knn_interpolate(beta, pos, pos + 0.1, batch, batch),
            frontgi_torch.radius_graph(pos, 1.5, batch, False, 3),
            frontgi_torch.condense(beta, pos, batch),
            edge_index,
            shifts,
            torch.stack(list(loss)),
        ]


def outcome(model, inputs):
    """From one seed: the output, and the gradients of the features of nodes and edges."""
    torch.manual_seed(7)
    leaves = [inputs[0].detach().requires_grad_(), inputs[2].detach().requires_grad_()]
    out = model(leaves[0], inputs[1], leaves[1])
    return out.detach(), torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True)


def public_names(modules):
    """All that a user's model may hold, and so a pickle may name."""
    found = {}
    for module in map(importlib.import_module, modules):
        for name in getattr(module, "__all__", dir(module)):
            value = getattr(module, name)
            is_named = inspect.isclass(value) or inspect.isfunction(value)
            if is_named and value.__module__.startswith("frontgi_torch"):
                found[module.__name__, name] = value
    return found


def write_missing():
    import drop_ins

    from benchmarks.peers import import_dgl

    import_dgl()
    torch.manual_seed(0)
    edge_index = torch.randint(14, (2, 60)).unique(dim=1)
    inputs = torch.randn(14, 4).double(), edge_index, torch.randn(edge_index.size(1), 4).double()
    points = torch.randn(30, 3).double(), torch.arange(30) // 20

    def pickled(path):
        models = [
            frontgi_torch.convert(Converted()),
            frontgi_torch.convert(Converted(), dropout=False),
            frontgi_torch.convert(Own("max")),
            frontgi_torch.convert(Heterogeneous()),
        ]
        expected = [outcome(model.double().eval(), inputs) for model in models]
        torch.save((inputs, models, expected), path)

    def each_drop_in(path, is_dgl):
        x, edge_index, weight = given = drop_ins.inputs()
        found = {}
        for name, case in drop_ins.CASES.items():
            if case.is_dgl == is_dgl:
                layer = case.build(case.libraries()[1]).eval()
                with torch.no_grad():
                    found[name] = layer, case.call(layer, x, case.graph(edge_index), weight)
        torch.save((given, found), path)

    layers = Layers().double()
    traced = torch.jit.trace(layers, inputs, check_trace=False)
    writers = {
        "pickled.pt": pickled,
        "drop_ins.pt": lambda path: each_drop_in(path, False),
        "dgl_drop_ins.pt": lambda path: each_drop_in(path, True),
        "names.pt": lambda path: torch.save(public_names(PUBLIC), path),
        "dgl_names.pt": lambda path: torch.save(public_names(["frontgi_torch.dgl"]), path),
        "layers_case.pt": lambda path: torch.save((inputs, outcome(traced, inputs)), path),
        "layers_scripted.pt": lambda path: script(layers, path),
        "layers_traced.pt": lambda path: script(traced, path),
        "layers_exported.pt2": lambda path: export(layers, inputs, path),
        "clouds_case.pt": lambda path: torch.save((points, Clouds()(*points)), path),
        "clouds_scripted.pt": lambda path: script(Clouds(), path),
        "clouds_traced.pt": lambda path: script(
            torch.jit.trace(Clouds(), points, strict=False), path
        ),
        "clouds_exported.pt2": lambda path: export(Clouds(), points, path),
    }
    write(FOLDER, writers)


if __name__ == "__main__":
    import stored_format_2  # a pickle names the module of its classes

    stored_format_2.write_missing()
