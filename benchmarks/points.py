"""The benchmark's point sets."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Clouds(NamedTuple):
    family: str
    x: Tensor  # [clouds, points, dimensions]
    k: int


def low_rank(count: int, dimensions: int, rank: int) -> Tensor:
    return torch.randn(count, rank) @ torch.randn(rank, dimensions) + 0.01 * torch.randn(
        count, dimensions
    )


def standardised(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / x.std(0)


def hgcal(options: Namespace) -> tuple[Tensor, Tensor]:
    """The hits without their constant column, and each one's event. Without data, a stand-in."""
    if options.data is None:
        count = int(189_000 * options.scale)
        return low_rank(count, 8, 4), torch.arange(count) * 4 // count
    with np.load(options.data / "hgcal.npz") as arrays:
        x = torch.from_numpy(arrays["x"][:, arrays["columns"] != "id"])
        return x.contiguous(), torch.repeat_interleave(
            torch.from_numpy(arrays["row_splits"]).diff().long()
        )


def selected(options: Namespace) -> dict[str, Callable[[], Clouds]]:
    def scaled(count: int) -> int:
        return max(int(count * options.scale), 100)

    def real(name: str) -> Tensor:
        return torch.from_numpy(np.load(options.data / f"{name}.npz")["x"])

    def like_hgcal(count: int) -> Tensor:
        hits = standardised(hgcal(options)[0])
        return hits[torch.randint(len(hits), (count,))] + 0.01 * torch.randn(count, hits.size(1))

    def normal(*shape: int) -> Callable[[], Tensor]:
        return partial(torch.randn, *shape)

    sets: dict[str, tuple[str, Callable[[], Tensor], int]] = {}
    if options.data is not None:
        sets["kitti"] = ("main", lambda: real("kitti")[:, :3], 16)
        sets["hgcal"] = ("main", lambda: hgcal(options)[0], 40)
        sets["hgcal-standardised"] = ("main", lambda: standardised(hgcal(options)[0]), 40)
        sets["shuttle"] = ("main", lambda: real("shuttle"), 16)
    sets |= {
        "uniform-3": ("main", lambda: torch.rand(scaled(1_000_000), 3), 16),
        "normal-4": ("main", normal(scaled(200_000), 4), 40),
        "normal-8": ("main", normal(scaled(50_000), 8), 40),
        "rank-4-in-16": ("main", lambda: low_rank(scaled(100_000), 16, 4), 16),
        "clouds-3": ("clouds", normal(32, scaled(1024), 3), 20),
        "clouds-64": ("clouds", normal(32, scaled(1024), 64), 20),
        "isotropic-64": ("isotropic", normal(scaled(20_000), 64), 20),
        "low-rank-500k": ("scale", lambda: low_rank(scaled(500_000), 8, 3), 40),
        "low-rank-5M": ("scale", lambda: low_rank(scaled(5_000_000), 8, 3), 40),
    }
    if options.device == "cuda":
        sets["uniform-3-k30"] = ("scale", lambda: torch.rand(scaled(1_000_000), 3), 30)
        sets["small-events"] = ("clouds", normal(64, scaled(3000), 4), 40)
        sets["hgcal-like-5M"] = ("scale", lambda: like_hgcal(scaled(5_000_000)), 40)
        for count, dimensions in product([100, 1000, 5000, 20_000, 100_000], [3, 16, 64, 256]):
            sets[f"normal-{count}x{dimensions}"] = ("sizes", normal(count, dimensions), 16)

    def make(family: str, points: Callable[[], Tensor], k: int) -> Clouds:
        torch.manual_seed(0)
        x = points().contiguous().to(options.device)
        return Clouds(family, x if x.dim() == 3 else x[None], k)

    return {
        name: partial(make, *parts)
        for name, parts in sets.items()
        if not options.only or {name, parts[0]} & set(options.only)
    }
