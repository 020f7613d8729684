"""A learned potential in a periodic cell, whose forces are checked against finite differences."""

import torch
from torch import Tensor, nn

from frontgi_torch import aggregate, periodic_radius_graph


class Potential(nn.Module):
    """Each atom gathers its neighbours' features, filtered by their distance, as in SchNet."""

    def __init__(self, r: float = 4.0, width: int = 16) -> None:
        super().__init__()
        self.r, self.embed = r, nn.Embedding(3, width)
        self.filters = nn.Sequential(nn.Linear(1, width), nn.SiLU(), nn.Linear(width, width))
        self.energy = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, species: Tensor, pos: Tensor, cell: Tensor) -> Tensor:
        edge_index, shifts = periodic_radius_graph(pos, self.r, cell)
        source, target = edge_index
        length = (pos[source] - pos[target] + shifts @ cell).norm(dim=1, keepdim=True)
        # It fades to zero at r, so that the energy is smooth when a pair comes or goes.
        fade = (length * torch.pi / self.r).cos() + 1
        own = self.embed(species)
        gathered = aggregate(own, edge_index, edge_weight=self.filters(length) * fade)
        return self.energy(own + gathered).sum()


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    model, species = Potential(), torch.randint(3, (12,))
    # One side is shorter than r, so atoms also meet their own images.
    cell = torch.tensor([[3.5, 0.0, 0.0], [1.0, 5.0, 0.0], [0.5, -1.0, 6.0]])
    pos = (torch.rand(12, 3) @ cell).requires_grad_()
    forces = -torch.autograd.grad(model(species, pos, cell), pos)[0]

    with torch.no_grad():
        nudges = 1e-5 * torch.eye(pos.numel()).view(-1, *pos.shape)
        falls = [model(species, pos - n, cell) - model(species, pos + n, cell) for n in nudges]
    error = (torch.stack(falls).view_as(pos) / 2e-5 - forces).abs().max()
    print(f"largest force {forces.abs().max():.3f}, largest error {error:.1e}")


if __name__ == "__main__":
    main()
