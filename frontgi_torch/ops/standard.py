"""What the decompositions share. Each function uses only operators that ONNX has."""

from typing import Any, Optional

import torch
from torch import Tensor


def positions(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def at_most(size: Any, limit: int) -> Any:
    """A size is symbolic in an export, and a tensor in a trace."""
    if torch.compiler.is_dynamo_compiling():  # it adds no guard for min, and may refuse sym_min
        return min(size, limit)
    return size.clamp(max=limit) if isinstance(size, Tensor) else torch.sym_min(size, limit)


def row_lengths(rowptr: Tensor) -> Tensor:
    return rowptr[1:] - rowptr[:-1]


def split_columns(matrix: Tensor, parts: int) -> Tensor:
    """``[rows, parts, columns of a part]``. The older ONNX exporter freezes the rows of ``unflatten``."""
    width = matrix.size(1) // parts
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            parts, width = int(parts), int(width)  # ONNX Runtime cannot infer them without rows
    return matrix.view(matrix.size(0), parts, width)


def diagonal_of(square: Tensor) -> Tensor:
    return positions(square.size(0), square)[:, None] == positions(square.size(1), square)


def ascending(keys: Tensor, count: Optional[int] = None) -> tuple[Tensor, Tensor]:
    """The lowest ``count`` keys of the last axis in order, and their places. Ties keep their order."""
    if torch.onnx.is_in_onnx_export():  # its TopK is always stable, and it has no other sort
        return keys.sort() if count is None else keys.topk(count, largest=False)
    values, places = keys.sort(stable=True)
    return values[..., :count], places[..., :count]


def _spread(index: Tensor, values: Tensor) -> Tensor:
    return index if values.dim() == 1 else index[:, None].expand_as(values)


def sum_into(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_zeros([rows] + list(values.shape[1:])).scatter_add(
        0, _spread(index, values), values
    )


def count_into(index: Tensor, rows: int) -> Tensor:
    return sum_into(torch.ones_like(index), index, rows)


def max_into(values: Tensor, index: Tensor, rows: int, least: float) -> Tensor:
    start = values.new_full((rows, *values.shape[1:]), least)
    return start.scatter_reduce(0, _spread(index, values), values, "amax")


def row_of_each(offsets: Tensor, count: int) -> Tensor:
    """For each of ``count`` entries, the row whose ``offsets`` enclose it."""
    return count_into(offsets[1:].long(), count + 1).cumsum(0)[:-1]


def ends(rowptr: Tensor, col: Tensor) -> tuple[Tensor, Tensor]:
    """Each edge's source and target."""
    return col.long(), row_of_each(rowptr, col.size(0))


def first_maxima(values: Tensor, index: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """For each row and column, the first NaN or else the first maximum, and its place in ``values``.

    A row without values gets 0, and the place after the last.
    """
    count, is_nan = values.size(0), values.isnan()
    numbers = values.detach().where(~is_nan, -torch.inf)
    is_maximum = numbers == max_into(numbers, index, rows, -torch.inf).index_select(0, index)
    earliness = (count - positions(count, values))[:, None]
    claim = torch.where(is_nan, earliness + count, earliness * is_maximum)
    best = max_into(claim, index, rows, 0)
    place = count - torch.where(best > count, best - count, best)
    return torch.nn.functional.pad(values, (0, 0, 0, 1)).gather(0, place), place
