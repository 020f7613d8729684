"""Trains a GravNet with the condensation loss to gather each particle's hits in a tracker."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from frontgi_torch import condensation_loss, condense
from frontgi_torch.nn import GravNetConv

Event = tuple[Tensor, Tensor]  # the hits, and each one's particle, or -1 for noise


def generated_event(particles: int = 150, layers: int = 10) -> Event:
    """Charged tracks from the origin, bent by a field along z, crossing cylindrical layers."""
    radius = torch.linspace(0.1, 1, layers)
    phi, slope, bend = (torch.rand(particles, 1) * 2 - 1 for _ in range(3))
    angle = torch.pi * phi + torch.asin(0.3 * bend * radius)
    hits = torch.stack([radius * angle.cos(), radius * angle.sin(), radius * slope], 2).view(-1, 3)
    return hits + 1e-3 * torch.randn_like(hits), torch.arange(particles).repeat_interleave(layers)


def stored_event(path: Path) -> Event:
    with np.load(path) as arrays:
        hits = torch.from_numpy(arrays["x"][:, :3]).float()
        return hits / hits.std(), torch.from_numpy(arrays["y"])


def describe(hits: Tensor) -> Tensor:
    radius = hits[:, :2].norm(dim=1, keepdim=True).clamp(min=1e-6)
    x = torch.cat([hits, radius, hits[:, :2] / radius, (hits[:, 2:] / radius).asinh()], 1)
    return (x - x.mean(0)) / x.std(0)


class Embedding(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(7, width), nn.Linear(width, 4)
        self.blocks = nn.ModuleList(
            GravNetConv(width, width, space_dimensions=4, propagate_dimensions=22, k=16)
            for _ in range(2)
        )

    def forward(self, hits: Tensor) -> tuple[Tensor, Tensor]:
        """Each hit's beta, and its place in the clustering space."""
        x = self.encode(describe(hits))
        for block in self.blocks:
            x = x + block(x).relu()
        out = self.decode(x)
        return out[:, 0].sigmoid(), 10 * out[:, 1:]  # many objects need room, a distance of 1 apart


def reconstructed(cluster: Tensor, particle: Tensor) -> int:
    """The particles that have over half of their hits in a cluster that is over half theirs."""
    both = (cluster >= 0) & (particle >= 0)
    (clusters, particles), shared = torch.stack([cluster, particle])[:, both].unique(
        dim=1, return_counts=True
    )
    sizes = (cluster + 1).bincount()[clusters + 1], (particle + 1).bincount()[particles + 1]
    return int((2 * shared > torch.maximum(*sizes)).sum())


def plot(losses: list[float], hits: Tensor, space: Tensor, particle: Tensor, path: Path) -> None:
    figure = Figure(figsize=(14, 4.6), layout="constrained")
    curve, *views = figure.subplots(1, 3)
    curve.semilogy(losses)
    curve.set(title="loss", xlabel="step")
    shown = (particle >= 0) & (particle % 8 == 0)
    for axes, points, title in zip(
        views, (hits, space), ("detector", "clustering space"), strict=True
    ):
        axes.scatter(*points[~shown, :2].T, s=2, color="lightgrey")
        axes.scatter(*points[shown, :2].T, s=14, c=particle[shown] // 8 % 20, cmap="tab20")
        axes.set(title=f"{title} (some particles coloured)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--npz",
        type=Path,
        help="one event: x, whose first columns are x, y, z, and y, the particles",
    )
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--plot", type=Path, default=Path("results/gravnet.png"))
    options = parser.parse_args()

    torch.manual_seed(0)
    stored = options.npz and stored_event(options.npz)
    model, losses = Embedding(), []
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for step in range(options.steps):
        hits, particle = stored or generated_event()
        terms = condensation_loss(*model(hits), particle)
        # The repulsion is a mean over all other hits, of which few are near.
        loss = terms.attractive + 100 * terms.repulsive + 3 * terms.coward + 0.3 * terms.noise
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 50 == 0 or step == options.steps - 1:
            print(f"step {step}: loss {losses[-1]:.4f}")

    hits, particle = stored or generated_event()
    with torch.no_grad():
        beta, space = model(hits)
    found = reconstructed(condense(beta, space, distance_threshold=0.5), particle)
    seen = "the event that it trained on" if stored else "a new event"
    print(f"reconstructed {found} of {len(particle[particle >= 0].unique())} particles in {seen}")
    plot(losses, hits, space, particle, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
