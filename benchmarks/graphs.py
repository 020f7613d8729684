"""The benchmark's graphs: undirected, without loops or duplicates, sorted by source."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_undirected

from frontgi_torch import Graph

LARGE = ["hiv", "dblp2010", "dblp2010-permuted", "cnr2000", "github", "tolokers"]
SMALL = ["cora", "hiv-32"]


#: Generated graphs that fill a GPU, by their nodes and mean degree.
GPU_SIZED = {
    "arxiv-like": (169_343, 14),
    "products-like": (600_000, 50),
    "reddit-like": (233_000, 120),
}


class EdgeList(NamedTuple):
    edge_index: Tensor
    nodes: int


def cleaned(edge_index: Tensor, nodes: int) -> EdgeList:
    return EdgeList(to_undirected(remove_self_loops(edge_index)[0], num_nodes=nodes), nodes)


def power_law(nodes: int, degree: float, device: str = "cpu") -> EdgeList:
    """Chung-Lu with exponent 3, in random node order."""
    drawing = {"generator": torch.Generator(device).manual_seed(nodes), "device": device}
    ends = torch.rand(2, int(nodes * degree / 2), dtype=torch.float64, **drawing) ** 2 * nodes
    return cleaned(torch.randperm(nodes, **drawing)[ends.long()], nodes)


def gpu_sized(name: str, options: Namespace) -> EdgeList:
    nodes, degree = GPU_SIZED[name]
    return power_law(max(int(nodes * options.scale), 50), degree, options.device)


def banded(nodes: int, degree: float) -> EdgeList:
    """Neighbours are near in index, as in molecules and meshes."""
    generator = torch.Generator().manual_seed(nodes)
    source = torch.randint(nodes, (int(nodes * degree / 2),), generator=generator)
    target = (source + torch.randint(1, 20, source.shape, generator=generator)) % nodes
    return cleaned(torch.stack([source, target]), nodes)


def load(folder: Path, name: str) -> EdgeList:
    """``NAME-permuted`` shuffles the nodes of NAME, and ``NAME-32`` takes its first 32 graphs."""
    stem, _, variant = (name, "", "") if (folder / f"{name}.npz").exists() else name.rpartition("-")
    with np.load(folder / f"{stem}.npz") as arrays:
        edge_index, nodes = torch.from_numpy(arrays["edge_index"]).long(), int(arrays["num_nodes"])
        if variant == "permuted":
            edge_index = torch.randperm(nodes, generator=torch.Generator().manual_seed(0))[
                edge_index
            ]
        elif variant:
            nodes = int((arrays["batch"] < int(variant)).sum())
            edge_index = edge_index[:, edge_index[0] < nodes]
    return cleaned(edge_index, nodes)


def selected(
    options: Namespace, small: bool = False, every: bool = False
) -> dict[str, Callable[[], EdgeList]]:
    """The usual graphs, or with ``every``, all that ``--data`` holds as well."""

    def scaled(nodes: int) -> int:
        return max(int(nodes * options.scale), 50)

    graphs = {} if small else {"power-law": partial(power_law, scaled(96_000), 200)}
    if options.data is not None:
        present = sorted(path.stem for path in options.data.glob("*.npz"))
        usual = [name for name in (SMALL if small else LARGE) if name.partition("-")[0] in present]
        usual = list(dict.fromkeys(usual + present * every))
        names = [
            name
            for name in options.only or usual or present
            if name in present or name.rpartition("-")[0] in present
        ]
        graphs = {name: partial(load, options.data, name) for name in names} | graphs
    elif small:
        graphs = {"citations": partial(power_law, 2700, 4), "molecules": partial(banded, 800, 2.2)}
    else:
        graphs["banded"] = partial(banded, scaled(1_000_000), 2.2)
        graphs["sparse"] = partial(power_law, scaled(300_000), 5)
        graphs["social"] = partial(power_law, scaled(40_000), 16)
    return {name: make for name, make in graphs.items() if not options.only or name in options.only}


def hub_of(graph: Graph) -> int:
    """A source from which a search reaches most of a graph."""
    return int(graph.rowptr.diff().argmax())
