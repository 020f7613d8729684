"""Saves one model by TorchScript, torch.export and AOTInductor, and runs each at a new size.

The last line printed is what examples/cpp prints.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor

from frontgi_torch.nn import GCNConv, GravNetConv


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fixed, self.dynamic = (
            GCNConv(8, 16),
            GravNetConv(16, 4, space_dimensions=4, propagate_dimensions=8, k=6),
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.dynamic(self.fixed(x, edge_index).relu())


def ring(nodes: int) -> tuple[Tensor, Tensor]:
    ids = torch.arange(nodes)
    return torch.arange(8.0 * nodes).sin().view(nodes, 8), torch.stack([ids, ids.roll(1)])


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
model = Model().eval()

torch.jit.save(torch.jit.script(model), folder / "scripted.pt")
shapes = ({0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC})
program = torch.export.export(model, ring(50), dynamic_shapes=shapes)
torch.export.save(program, folder / "exported.pt2")
with torch.no_grad():
    package = torch._inductor.aoti_compile_and_package(
        program, package_path=str(folder / "compiled.pt2")
    )

expected = model(*ring(1000))
for loaded in (
    torch.jit.load(folder / "scripted.pt"),
    torch.export.load(folder / "exported.pt2").module(),
    torch._inductor.aoti_load_package(package),
):
    torch.testing.assert_close(loaded(*ring(1000)), expected)
print(*(f"{value:.5f}" for value in expected[-1].tolist()))
