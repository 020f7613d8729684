"""Trains PyG's stock models on a generated graph, before and after ``convert``."""

import argparse
import copy
import timeit
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCN, GIN, GraphSAGE
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch

CLASSES = 40


def step_milliseconds(model: nn.Module, x: Tensor, graph: Tensor, labels: Tensor) -> float:
    optimiser = torch.optim.Adam(model.train().parameters())

    def step() -> None:
        optimiser.zero_grad()
        F.cross_entropy(model(x, graph), labels).backward()
        optimiser.step()

    return 1e3 * min(timeit.repeat(step, number=1, repeat=4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()

    nodes, width = options.nodes, options.width
    x, labels = torch.randn(nodes, width), torch.randint(CLASSES, (nodes,))
    # A sparse matrix is the form in which PyG is fastest. Torch warns that it is in beta.
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    graph = to_torch_csr_tensor(torch.randint(nodes, (2, 10 * nodes)), size=nodes)
    print(f"\nA training step of three layers of width {width} with dropout, on {nodes:,} nodes")
    print(f"{'model':<10}{'largest difference':>20}{'PyG ms':>10}{'ours ms':>10}{'speed-up':>10}")

    for cls in (GCN, GraphSAGE, GIN):
        theirs = cls(width, width, 3, CLASSES, dropout=0.5)
        ours = frontgi_torch.convert(copy.deepcopy(theirs))
        with torch.no_grad():
            expected, actual = theirs.eval()(x, graph), ours.eval()(x, graph)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        difference = (actual - expected).abs().max()
        slow, fast = (step_milliseconds(model, x, graph, labels) for model in (theirs, ours))
        print(
            f"{cls.__name__:<10}{difference:>20.1e}{slow:>10.1f}{fast:>10.1f}{slow / fast:>9.1f}x"
        )


if __name__ == "__main__":
    main()
