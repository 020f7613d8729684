"""Each library's exact search of one cloud, build included, as (squared distances, indices)."""

from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.peers import is_installed

Found = tuple[Tensor, Tensor]


def scipy_tree(x: Tensor, k: int) -> Found:
    from scipy.spatial import cKDTree

    # The sliding-midpoint build is the faster of its two.
    distance, index = cKDTree(x.numpy(), balanced_tree=False).query(
        x.numpy(), k, workers=torch.get_num_threads()
    )
    return torch.from_numpy(distance).square_(), torch.from_numpy(index)


def pykdtree_tree(x: Tensor, k: int) -> Found:
    from pykdtree.kdtree import KDTree

    distance, index = KDTree(x.numpy()).query(x.numpy(), k, sqr_dists=True)
    return torch.from_numpy(distance), torch.from_numpy(index.view("int32"))


def nanoflann_tree(x: Tensor, k: int) -> Found:
    import napf

    threads = torch.get_num_threads()
    distance, index = napf.KDT(x.numpy(), nthread=threads).knn_search(x.numpy(), k, threads)
    return torch.from_numpy(distance), torch.from_numpy(index.view("int32"))


def faiss_flat(x: Tensor, k: int) -> Found:
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    distance, index = faiss.knn(x.numpy(), x.numpy(), k)
    return torch.from_numpy(distance), torch.from_numpy(index)


def cdist_topk(x: Tensor, k: int) -> Found:
    """Also takes a batch of clouds. A chunk suits the CPU's cache, or fills the GPU."""
    pairs = 2**28 if x.is_cuda else 2**22
    rows = max(pairs // x[..., 0].numel(), 1)
    parts = [torch.cdist(chunk, x).topk(k, largest=False) for chunk in x.split(rows, -2)]
    distance, index = (
        parts[0] if len(parts) == 1 else (torch.cat(part, -2) for part in zip(*parts, strict=True))
    )
    return distance.square_(), index


TREES = {"SciPy": scipy_tree, "pykdtree": pykdtree_tree, "nanoflann": nanoflann_tree}
PACKAGES = {"SciPy": "scipy", "pykdtree": "pykdtree", "nanoflann": "napf", "FAISS": "faiss"}


def peers_for(x: Tensor) -> dict[str, Callable[[Tensor, int], Found]]:
    """Those that finish ``[clouds, points, dimensions]`` in seconds, and so could be the fastest."""
    clouds, points, dimensions = x.shape
    pairs = clouds * points**2
    if x.is_cuda:
        return {"cdist": cdist_topk} if pairs <= 1e11 else {}
    peers = dict(TREES) if points <= 1e6 and (dimensions <= 32 or pairs <= 1e8) else {}
    peers |= {"FAISS": faiss_flat} if pairs <= 4e9 else {}
    peers = {name: search for name, search in peers.items() if is_installed(PACKAGES[name])}
    return peers | ({"cdist": cdist_topk} if pairs <= 5e8 else {})
