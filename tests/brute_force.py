"""The definition of a search, written the slow way, and the kinds of points that test it."""

import torch


def ordered_sum(terms):
    total = next(terms)
    for term in terms:
        total = total + term
    return total


def unit_rows(x):
    largest = x.abs().amax(1, keepdim=True)
    x = x / largest.where(largest > 0, 1)
    # Rounded once from a wider root, since torch's own is not always correctly rounded.
    squares = ordered_sum(column * column for column in x.T)[:, None].numpy()
    length = torch.from_numpy(squares**0.5)
    return x / length.where(length > 0, 1)


def brute_knn(
    x,
    k,
    queries=None,
    batch=None,
    query_batch=None,
    can_query=None,
    can_be_found=None,
    cosine=False,
    radius=None,
    loop=True,
    keep="nearest",
):
    """Returns what ``select_knn`` must, on the device of ``x``."""
    device, own = x.device, queries is None
    with torch.device("cpu"):
        x, queries = (side.detach().cpu() for side in (x, x if own else queries))
        if x.is_floating_point() and queries.is_floating_point():
            dtype = torch.promote_types(x.dtype, torch.float32)
        elif x.is_floating_point() or queries.is_floating_point() or cosine:
            dtype = torch.float64
        else:
            dtype = torch.int64
        x, queries = x.to(dtype), queries.to(dtype)
        if cosine:
            x, queries = unit_rows(x), unit_rows(queries)
        distance = ordered_sum(
            (queries[:, axis, None] - x[:, axis]).square() for axis in range(x.size(1))
        )
        distance = distance.double() if dtype == torch.int64 else distance
        groups = [
            torch.zeros(len(side)) if ids is None else ids.cpu()
            for side, ids in ((x, batch), (queries, batch if own else query_batch))
        ]
        allowed = groups[1][:, None] == groups[0]
        if can_query is not None:
            allowed &= can_query.cpu()[:, None]
        if can_be_found is not None:
            allowed &= can_be_found.cpu()
        if radius is not None:
            allowed &= distance < radius * radius
        if keep == "lowest":
            distance = torch.zeros_like(distance)
        distance = distance.where(allowed, torch.inf)
        if own and not (loop and keep == "lowest"):
            distance.fill_diagonal_(-1 if loop else torch.inf)
        distance, index = torch.nn.functional.pad(distance, (0, k), value=torch.inf).sort(
            dim=1, stable=True
        )
        distance = distance[:, :k].clamp(min=0)
        return index[:, :k].where(distance.isfinite(), -1).to(device), distance.to(device)


def brute_edges(x, k, **options):
    """``[query, neighbour]``."""
    index = brute_knn(x, k, **options)[0]
    return torch.stack([(index >= 0).nonzero()[:, 0], index[index >= 0]])


def low_rank(count, dimensions, rank=3):
    return torch.randn(count, rank) @ torch.randn(rank, dimensions) + 1e-3 * torch.randn(
        count, dimensions
    )


def with_outlier(count, dimensions):
    return torch.randn(count, dimensions).index_fill(0, torch.tensor([count // 2]), 1e15)


def last_bit_apart(count, dimensions):
    """Tight clumps along a diagonal, whose members differ by an ulp or two."""
    centres = torch.randint(1, 9, (count, 1)) * torch.linspace(1, 2, dimensions)
    return (
        centres.view(torch.int32) + torch.randint(3, (count, dimensions), dtype=torch.int32)
    ).view(torch.float32)


POINTS = {
    "normal": torch.randn,
    "low rank": low_rank,
    "clustered": lambda n, d: (
        100 * torch.randn(5, d)[torch.randint(5, (n,))] + 0.01 * torch.randn(n, d)
    ),
    "far from the origin": lambda n, d: torch.rand(n, d) + 1e5,
    "badly scaled": lambda n, d: torch.randn(n, d) * torch.logspace(-12, 12, d),
    "subnormal distances": lambda n, d: torch.randn(n, d) * 1e-22,
    "integer grid": lambda n, d: torch.randint(4, (n, d)).float(),
    "on a line": lambda n, d: torch.arange(n)[:, None] * torch.randn(d),
    "constant column": lambda n, d: torch.randn(n, d).index_fill(1, torch.tensor([0]), 3),
    "few distinct": lambda n, d: torch.randn(3, d)[torch.randint(3, (n,))],
    "saturated": lambda n, d: (torch.randn(n, d) * 50 - 100).sigmoid(),
    "vanishing distances": lambda n, d: torch.randn(n, d) * 1e-30,
    "all zero": torch.zeros,
    "one outlier": with_outlier,
    "last bit apart": last_bit_apart,
}
