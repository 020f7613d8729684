"""Trains GraphSAGE on sampled neighbourhoods to predict Cora's citations, a tenth of which it never sees."""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import RandomLinkSplit
from tqdm import trange
from train_cora import load

from frontgi_torch import convert
from frontgi_torch.loader import LinkNeighborLoader, negative_sampling


class LinkPredictor(torch.nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.encoder = GraphSAGE(features, 64, 2, dropout=0.5)
        self.threshold = torch.nn.Parameter(torch.zeros(()))

    def forward(self, graph: Data, pairs: Tensor) -> Tensor:
        z = self.encoder(graph.x, graph.edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(-1) - self.threshold


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--npz", type=Path, help="as for train_cora.py; by default PyG downloads Cora")
parser.add_argument("--epochs", type=int, default=5)
options = parser.parse_args()

torch.manual_seed(0)
data = load(options.npz)
train, _, test = RandomLinkSplit(0, 0.1, is_undirected=True, neg_sampling_ratio=0)(data)
loader = LinkNeighborLoader(
    train, [10, 10], train.edge_label_index, neg_sampling="binary", batch_size=256, shuffle=True
)
model = convert(LinkPredictor(data.num_features))
optimizer = torch.optim.Adam(
    [{"params": model.encoder.parameters()}, {"params": [model.threshold], "lr": 0.05}], lr=0.003
)

for _ in (progress := trange(options.epochs, unit="epoch")):
    for batch in loader:
        loss = binary_cross_entropy_with_logits(
            model(batch, batch.edge_label_index), batch.edge_label
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=f"{loss.item():.3f}")

with torch.no_grad():
    links = test.edge_label_index
    others = negative_sampling(data.edge_index, data.num_nodes, links.size(1))
    of_links, of_others = (model.eval()(test, pairs) for pairs in (links, others))
accuracy = torch.cat([of_links > 0, of_others <= 0]).float().mean()
print(f"test AUC {(of_links[:, None] > of_others).float().mean():.1%}, accuracy {accuracy:.1%}")
