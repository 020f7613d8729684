"""Trains PointNet++ (Qi et al. 2017) to tell the parts of generated shapes apart."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frontgi_torch.nn import MLP, PointNetConv, fps, knn_interpolate, radius

PARTS = ("ball", "rod", "disc")


def generated_scenes(scenes: int, points: int = 96) -> tuple[Tensor, Tensor, Tensor]:
    """Each scene has one of each part, turned and placed at random. Gives pos, batch and labels."""
    ball, rod, disc = torch.randn(3, scenes, points, 3)
    shapes = [
        0.3 * F.normalize(ball, dim=-1),
        rod.erf() * torch.tensor([0.6, 0.02, 0.02]),
        disc.erf() * torch.tensor([0.4, 0.4, 0.01]),
    ]
    turns = torch.linalg.qr(torch.randn(scenes, 3, 3, 3)).Q
    pos = torch.stack(shapes, 1) @ turns + torch.randn(scenes, 3, 1, 3)
    labels = torch.arange(3).repeat_interleave(points).repeat(scenes)
    return pos.flatten(0, 2), torch.arange(scenes).repeat_interleave(3 * points), labels


class SetAbstraction(nn.Module):
    """Keeps a quarter of the points, each with a summary of the ball around it."""

    def __init__(self, r: float, channels: list[int]) -> None:
        super().__init__()
        self.r, self.conv = r, PointNetConv(MLP(channels), add_self_loops=False)

    def forward(
        self, x: Tensor | None, pos: Tensor, batch: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        kept = fps(pos, batch, ratio=0.25)
        edge_index = radius(pos, pos[kept], self.r, batch, batch[kept]).flip(0)
        return self.conv((x, None), (pos, pos[kept]), edge_index), pos[kept], batch[kept]


class PointNet2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = (
            SetAbstraction(0.25, [3, 32, 32]),
            SetAbstraction(0.6, [35, 64, 64]),
        )
        self.merge, self.classify = MLP([96, 64, 64]), MLP([64, 32, len(PARTS)])

    def forward(self, pos: Tensor, batch: Tensor) -> Tensor:
        fine, fine_pos, fine_batch = self.fine(None, pos, batch)
        coarse, coarse_pos, coarse_batch = self.coarse(fine, fine_pos, fine_batch)
        context = knn_interpolate(coarse, coarse_pos, fine_pos, coarse_batch, fine_batch)
        merged = self.merge(torch.cat([fine, context], 1))
        return self.classify(knn_interpolate(merged, fine_pos, pos, fine_batch, batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = PointNet2()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(options.steps):
        pos, batch, labels = generated_scenes(16)
        optimizer.zero_grad()
        F.cross_entropy(model(pos, batch), labels).backward()
        optimizer.step()

    pos, batch, labels = generated_scenes(64)
    with torch.no_grad():
        accuracy = (model.eval()(pos, batch).argmax(1) == labels).float().mean()
    print(f"points of new scenes given the right part: {accuracy:.1%}")


if __name__ == "__main__":
    main()
