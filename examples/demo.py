"""Runs the four layers beside PyG's on a generated graph, with the same weights."""

import argparse
import timeit
from types import ModuleType

import torch
import torch_geometric.nn

import frontgi_torch.nn


def layers(nn: ModuleType, width: int) -> list[torch.nn.Module]:
    mlp = torch_geometric.nn.MLP([width, width, width])
    return [
        nn.GCNConv(width, width),
        nn.SAGEConv(width, width),
        nn.GINConv(mlp),
        nn.SGConv(width, width, K=2),
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()

    x = torch.randn(options.nodes, options.width)
    edge_index = torch.randint(options.nodes, (2, 10 * options.nodes))
    print(
        f"\n{options.nodes:,} nodes, {edge_index.size(1):,} edges as edge_index, width {options.width}"
    )
    print(f"{'layer':<10}{'largest difference':>20}{'PyG ms':>10}{'ours ms':>10}{'speed-up':>10}")

    def milliseconds(layer: torch.nn.Module) -> float:
        return 1e3 * min(timeit.repeat(lambda: layer(x, edge_index), number=1, repeat=3))

    pairs = zip(
        layers(torch_geometric.nn, options.width),
        layers(frontgi_torch.nn, options.width),
        strict=True,
    )
    for theirs, ours in pairs:
        ours.load_state_dict(theirs.state_dict())
        expected, actual = theirs.eval()(x, edge_index), ours.eval()(x, edge_index)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        difference = (actual - expected).abs().max()
        slow, fast = milliseconds(theirs), milliseconds(ours)
        print(
            f"{type(ours).__name__:<10}{difference:>20.1e}{slow:>10.1f}{fast:>10.1f}{slow / fast:>9.1f}x"
        )


if __name__ == "__main__":
    main()
