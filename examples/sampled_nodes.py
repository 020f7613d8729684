"""Trains GraphSAGE on sampled neighbourhoods of Cora's papers, to about 80% test accuracy."""

import argparse
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GraphSAGE
from tqdm import trange
from train_cora import load

from frontgi_torch import convert
from frontgi_torch.loader import NeighborLoader  # instead of torch_geometric.loader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--npz", type=Path, help="as for train_cora.py; by default PyG downloads Cora")
parser.add_argument("--epochs", type=int, default=20)
options = parser.parse_args()

torch.manual_seed(0)
data = load(options.npz)
loader = NeighborLoader(data, [10, 10], data.train_mask, batch_size=32, shuffle=True)
model = convert(GraphSAGE(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

for _ in (progress := trange(options.epochs, unit="epoch")):
    for batch in loader:
        seeds = slice(batch.batch_size)
        loss = cross_entropy(model(batch.x, batch.edge_index)[seeds], batch.y[seeds])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=f"{loss.item():.3f}")

with torch.no_grad():
    right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
print(f"test accuracy {right[data.test_mask].float().mean():.1%}")
