"""The models in tests/stored. As a program, this writes the files that are missing, and no others.

Run it with the release whose formats are to be pinned.
"""

import io
import zipfile
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, ReLU, Sequential
from torch.utils._pytree import tree_map

from benchmarks.peers import our_dgl_layers
from frontgi_torch import radius, radius_graph

STORED = Path(__file__).parent / "stored"


class EveryDGLLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = our_dgl_layers()
        self.gcn = nn.GraphConv(3, 8, activation=ReLU())
        self.mean, self.pool = nn.SAGEConv(8, 8, "mean"), nn.SAGEConv(8, 8, "pool")
        self.with_self, self.sgc = nn.SAGEConv(8, 6, "gcn"), nn.SGConv(6, 4, 2)
        self.gin = nn.GINConv(Sequential(Linear(4, 5), BatchNorm1d(5), ReLU()), learn_eps=True)
        self.gravnet = nn.GravNetConv(5, 2, 3, 4, 3)

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        x = self.mean(edge_index, self.gcn(edge_index, x, edge_weight=weight))
        x = self.sgc(edge_index, self.with_self(edge_index, self.pool(edge_index, x)))
        return self.gravnet(None, self.gin(edge_index, x))


class Searches(torch.nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return radius_graph(x, 1.5, None, False, 3), radius(x, x[:2], 1.5, None, None, 3)


def outcome(model, inputs):
    """The output, and the gradients of the features and of each parameter."""
    x, parameters = inputs[0].detach().requires_grad_(), dict(model.named_parameters())
    out = model(x, *inputs[1:])
    grads = torch.autograd.grad(out.square().sum(), [x, *parameters.values()])
    return out.detach(), dict(zip(["x", *parameters], grads, strict=True))


def export(model, inputs, path):
    shapes = tree_map(lambda part: [torch.export.Dim.AUTO] * part.dim(), inputs)
    program = torch.export.export(model, inputs, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # they hold the paths of the machine that made it
    torch.export.save(program, path)


def script(model, path):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(model), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as kept:
        for entry in whole.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # likewise
                kept.writestr(entry.filename, whole.read(entry), entry.compress_type)


def write(folder, writers):
    folder.mkdir(exist_ok=True)
    for name, writer in writers.items():
        if not (folder / name).exists():
            writer(folder / name)


def write_missing():
    from test_shipping import arguments

    torch.manual_seed(0)
    model, inputs, x = EveryDGLLayer().double().eval(), arguments(12, False)[:3], torch.randn(30, 3)
    first_inputs = torch.load(STORED / "case.pt")[0]
    writers = {
        "backward.pt": lambda path: torch.save(
            outcome(torch.jit.load(STORED / "scripted.pt"), first_inputs), path
        ),
        "dgl_case.pt": lambda path: torch.save(
            (inputs, outcome(model, inputs), model.state_dict()), path
        ),
        "dgl_pickled.pt": lambda path: torch.save(model, path),
        "dgl_exported.pt2": lambda path: export(model, inputs, path),
        "dgl_scripted.pt": lambda path: script(model, path),
        "searches_case.pt": lambda path: torch.save((x, Searches()(x)), path),
        "searches_exported.pt2": lambda path: export(Searches(), (x,), path),
        "searches_scripted.pt": lambda path: script(Searches(), path),
    }
    write(STORED, writers)


if __name__ == "__main__":
    import stored_models  # a pickle names the module of its classes

    stored_models.write_missing()
