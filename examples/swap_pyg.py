"""Converts a built PyG model in the middle of training, and keeps its optimiser."""

import torch
from torch_geometric.nn import GraphSAGE

import frontgi_torch

torch.manual_seed(0)
x, edge_index, y = (
    torch.randn(2000, 32),
    torch.randint(2000, (2, 20_000)),
    torch.randint(4, (2000,)),
)
model = GraphSAGE(32, 64, num_layers=2, out_channels=4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def train(steps: int) -> None:
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x, edge_index), y)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")


train(10)
before = model(x, edge_index)
frontgi_torch.convert(model, verbose=True)
torch.testing.assert_close(model(x, edge_index), before)
train(10)
