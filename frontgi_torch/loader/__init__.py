"""Every name of ``torch_geometric.loader``: ours where we have one, and otherwise PyG's own."""

from typing import Any

import torch_geometric.loader

from frontgi_torch.graph.negatives import negative_sampling
from frontgi_torch.loader.batches import DataLoader
from frontgi_torch.loader.neighbours import LinkNeighborLoader, NeighborLoader

__all__ = ["DataLoader", "LinkNeighborLoader", "NeighborLoader", "negative_sampling"]
__all__ += [name for name in torch_geometric.loader.__all__ if name not in __all__]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(torch_geometric.loader, name):
        raise AttributeError(f"module 'frontgi_torch.loader' has no attribute '{name}'")
    return getattr(torch_geometric.loader, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
