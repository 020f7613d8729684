"""The commonly used functions of torch_scatter, on our operators."""

from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch import functional, ops
from frontgi_torch.functional.by_row import reshaped
from frontgi_torch.functional.epilogues import is_ordinary
from frontgi_torch.ops import Edges, standard
from frontgi_torch.ops.pick_winners import pick_winners

__all__ = [
    "broadcast", "gather_coo", "gather_csr", "scatter", "scatter_add", "scatter_log_softmax",
    "scatter_logsumexp", "scatter_max", "scatter_mean", "scatter_min", "scatter_mul",
    "scatter_softmax", "scatter_std", "scatter_sum", "segment_coo", "segment_csr",
]  # fmt: skip


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """An index in the shape of ``other``. A vector lies along ``dim``."""
    leading = [1] * (dim % other.dim() if src.dim() == 1 else 0)
    trailing = [1] * (other.dim() - len(leading) - src.dim())
    return src.view(*leading, *src.shape, *trailing).expand_as(other)


def _result_shape(src: Tensor, index: Tensor, dim: int, dim_size: Optional[int]) -> list[int]:
    shape = [*src.shape]
    shape[dim] = dim_size if dim_size is not None else int(index.max()) + 1 if index.numel() else 0
    return shape


def _refuse_out(out: Optional[Tensor]) -> None:
    if out is not None:
        raise NotImplementedError("out is given, which needs torch_scatter itself in this function")


def _has_rows(src: Tensor, index: Tensor, dim: int) -> bool:
    """Whether our operators take it. Capture makes more of torch's spelling."""
    is_by_row = index.dim() == 1 and dim % src.dim() == 0 and src.shape[:1] == index.shape
    return not torch.compiler.is_compiling() and is_by_row and is_ordinary(src) and src.numel() > 0


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    if out is not None:
        return out.scatter_add_(dim, broadcast(index, src, dim), src)
    shape = _result_shape(src, index, dim, dim_size)
    if not _has_rows(src, index, dim):
        return src.new_zeros(shape).scatter_add_(dim, broadcast(index, src, dim), src)
    rows = src.new_empty(shape[0], 0)
    return reshaped(functional.scatter(src.reshape(len(src), -1), index, rows, "sum"), shape)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    out = src.new_ones(_result_shape(src, index, dim, dim_size)) if out is None else out
    return out.scatter_reduce_(dim, broadcast(index, src, dim), src, "prod")


def _counts(index: Tensor, like: Tensor, dim: int) -> Tensor:
    axis = min(dim % like.dim(), index.dim() - 1)
    counts = scatter_sum(torch.ones_like(index), index, axis, None, like.size(dim))
    return broadcast(counts, like, dim)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    sums = scatter_sum(src, index, dim, out, dim_size)
    rounding = None if sums.is_floating_point() else "floor"
    return sums.div_(_counts(index, sums, dim).clamp(min=1), rounding_mode=rounding)


def _unless_never_beaten(
    name: str, best: Tensor, first: Tensor, none: int
) -> tuple[Tensor, Tensor]:
    """In torch_scatter, a maximum of minus infinity counts as no maximum."""
    is_none = best == (-torch.inf if name == "max" else torch.inf)
    return best.masked_fill(is_none, 0), first.masked_fill(is_none, none)


def _extreme(
    name: str,
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    """With the place of the first that is extreme, or the length of ``src`` where there is none."""
    shape, none = (
        _result_shape(src, index, dim, dim_size) if out is None else [*out.shape],
        src.size(dim),
    )
    if out is None and _has_rows(src, index, dim):
        places = torch.arange(none + 1, dtype=index.dtype, device=index.device)
        rowptr, col, _ = ops.build_csr(
            torch.stack([places[:-1], index]), index, src.new_empty(shape[0], 0), False, False
        )
        best, winner = pick_winners(src.reshape(none, -1), Edges(rowptr, col, reduce=name))
        first = torch.cat([col, places[-1:]]).long()[winner]
        return _unless_never_beaten(name, best.view(shape), first.view(shape), none)
    spread, values = broadcast(index, src, dim), src.detach()
    start = values.new_zeros(shape) if out is None else out.detach()
    best = start.scatter_reduce(dim, spread, values, f"a{name}", include_self=out is not None)
    places = broadcast(standard.positions(none, src), src, dim).where(
        values == best.gather(dim, spread), none
    )
    first = spread.new_full(shape, none).scatter_reduce_(dim, spread, places, "amin")
    found = src.gather(dim, first.clamp(max=none - 1)).where(first < none, best) if none else best
    return (
        _unless_never_beaten(name, found, first, none) if out is None else (out.copy_(found), first)
    )


scatter_max, scatter_min = partial(_extreme, "max"), partial(_extreme, "min")

_REDUCTIONS: dict[str, Any] = {
    **{"sum": scatter_sum, "add": scatter_sum, "mul": scatter_mul, "mean": scatter_mean},
    **{"max": scatter_max, "min": scatter_min},
}


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce is {reduce!r}; expected one of {', '.join(_REDUCTIONS)}")
    found = _REDUCTIONS[reduce](src, index, dim, out, dim_size)
    return found[0] if isinstance(found, tuple) else found


def _gathered(rows: Tensor, index: Tensor, like: Tensor, dim: int) -> Tensor:
    return (
        rows.index_select(dim, index)
        if index.dim() == 1
        else rows.gather(dim, broadcast(index, like, dim))
    )


def _less_maxima(
    src: Tensor, index: Tensor, dim: int, dim_size: Optional[int]
) -> tuple[Tensor, Tensor]:
    maxima = scatter(src.detach(), index, dim, None, dim_size, "max")
    return src - _gathered(maxima, index, src, dim), maxima


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: Optional[int] = None
) -> Tensor:
    powers = _less_maxima(src, index, dim, dim_size)[0].exp()
    return powers / _gathered(scatter_sum(powers, index, dim, None, dim_size), index, src, dim)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: Optional[int] = None
) -> Tensor:
    shifted = _less_maxima(src, index, dim, dim_size)[0]
    sums = scatter_sum(shifted.exp(), index, dim, None, dim_size)
    return shifted - _gathered((sums + eps).log(), index, src, dim)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: None = None,
    dim_size: Optional[int] = None,
    eps: float = 1e-12,
) -> Tensor:
    """It is 0 where there is nothing to add."""
    _refuse_out(out)
    shifted, maxima = _less_maxima(src, index, dim, dim_size)
    sums = scatter_sum(shifted.exp(), index, dim, None, dim_size)
    return ((sums + eps).log() + maxima).masked_fill(sums == 0, 0)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: None = None,
    dim_size: Optional[int] = None,
    unbiased: bool = True,
) -> Tensor:
    _refuse_out(out)
    deviations = src - _gathered(scatter_mean(src, index, dim, None, dim_size), index, src, dim)
    squares = scatter_sum(deviations * deviations, index, dim, None, dim_size)
    counts = (_counts(index, squares, dim) - int(unbiased)).clamp(min=1).to(src.dtype)
    return (squares / (counts + 1e-6)).sqrt()


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    reduce: str = "sum",
) -> Tensor:
    return scatter(
        src, index.expand(src.shape[: index.dim()]), index.dim() - 1, out, dim_size, reduce
    )


def gather_coo(src: Tensor, index: Tensor, out: None = None) -> Tensor:
    _refuse_out(out)
    dim = index.dim() - 1
    like = src.new_empty(()).expand(*src.shape[:dim], index.size(-1), *src.shape[dim + 1 :])
    return _gathered(src, index, like, dim)


def _segments(indptr: Tensor) -> Tensor:
    if indptr.numel() != indptr.size(-1):
        raise NotImplementedError(
            "indptr differs between batches, which needs torch_scatter itself"
        )
    return torch.repeat_interleave(indptr.flatten().diff())


def segment_csr(src: Tensor, indptr: Tensor, out: None = None, reduce: str = "sum") -> Tensor:
    _refuse_out(out)
    dim, index = indptr.dim() - 1, _segments(indptr)
    own = src.narrow(dim, int(indptr.flatten()[0]), len(index))
    return scatter(own, index, dim, None, indptr.size(-1) - 1, reduce)


def gather_csr(src: Tensor, indptr: Tensor, out: None = None) -> Tensor:
    _refuse_out(out)
    return src.index_select(indptr.dim() - 1, _segments(indptr))
