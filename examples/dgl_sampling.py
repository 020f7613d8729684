"""Mini-batch GraphSAGE with DGL's neighbour sampler, on a generated graph of communities."""

import sys
import types

import torch
from torch import Tensor

# DGL 2.1.0 imports on a recent torch only without its graphbolt; 1.1.3 needs nothing.
sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))

import dgl

from frontgi_torch.dgl import SAGEConv  # instead of dgl.nn

NODES, CLASSES, BATCH = 6000, 4, 500


class SAGE(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = SAGEConv(CLASSES, 32, "mean", activation=torch.relu)
        self.second = SAGEConv(32, CLASSES, "mean")

    def forward(self, blocks: list[dgl.DGLGraph], x: Tensor) -> Tensor:
        return self.second(blocks[1], self.first(blocks[0], x))


torch.manual_seed(0)
y, source = torch.arange(NODES) % CLASSES, torch.randint(NODES, (20 * NODES,))
graph = dgl.graph(
    (source, (source + CLASSES * torch.randint(NODES, source.shape)) % NODES), num_nodes=NODES
)
x = torch.eye(CLASSES)[y] + 2 * torch.randn(NODES, CLASSES)  # too noisy to tell one node by itself
train, test = torch.randperm(NODES).chunk(2)

model, sampler = SAGE(), dgl.dataloading.NeighborSampler([10, 10])
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, 11):
    for seeds in train[torch.randperm(len(train))].split(BATCH):
        inputs, outputs, blocks = sampler.sample(graph, seeds)
        loss = torch.nn.functional.cross_entropy(model(blocks, x[inputs]), y[outputs])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

with torch.no_grad():
    print(f"test accuracy {(model([graph, graph], x).argmax(1) == y)[test].float().mean():.1%}")
