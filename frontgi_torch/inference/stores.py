"""Where the rows of a value wait between stages: in memory, or in a mapped file."""

import ctypes
import hashlib
import math
import mmap
import tempfile
from pathlib import Path
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor

from frontgi_torch.ops.core.huge_pages import in_huge_pages


def _return_freed_memory() -> None:
    """A small tensor splits the hole that a block leaves in glibc's heap. The next block then goes
    elsewhere, and each hole would stay resident."""
    ctypes.CDLL(None).malloc_trim(0)


def _release(array: Any) -> None:
    """Drops a mapping's pages if it is read-only or shared. A private one holds its only copy."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    mapping = getattr(array.base, "obj", array.base)
    shared = isinstance(array, np.memmap) and array.mode in ("r+", "w+")
    if isinstance(mapping, mmap.mmap) and (shared or memoryview(mapping).readonly):
        mapping.madvise(mmap.MADV_DONTNEED)


def untouched_zeros(like: Tensor, shape: list[int]) -> Tensor:
    """Large ones take no memory on the CPU until they are written, which a scatter's never are."""
    size = math.prod(shape) * like.element_size()
    if size < 2**20 or not like.is_cpu or like.layout != torch.strided:
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).resize_(shape)


def bytes_of(block: Tensor) -> np.ndarray:
    return block.cpu().contiguous().as_strided([block.numel()], [1]).view(torch.uint8).numpy()


def digest(tensor: Tensor) -> str:
    """Of its content, since version counters miss edits through ``data`` and NumPy."""
    tensor = tensor.detach().to_dense()
    kept = tuple(slice(None if step else 1) for step in tensor.stride())  # of an expanded tensor
    hasher = hashlib.sha256(repr((tensor.shape, tensor.dtype, kept)).encode())
    for part in tensor[kept].reshape(-1).split(2**22):
        hasher.update(bytes_of(part).data)
    return hasher.hexdigest()


class InMemory:
    def __init__(self, matrix: Tensor) -> None:
        self.matrix, self.filled = matrix, 0

    def append(self, block: Tensor) -> None:
        self.matrix[self.filled : self.filled + len(block)] = block
        self.filled += len(block)

    def read(self, rows: Tensor, columns: slice) -> Tensor:
        return self.matrix[:, columns].index_select(0, rows.to(self.matrix.device))


class Mapped:
    """Reads an array through a window, so that no more of its file than that is ever resident."""

    def __init__(self, array: np.ndarray, dtype: torch.dtype, window_bytes: int) -> None:
        self.array, self.dtype, self.window_bytes = array, dtype, window_bytes

    def _as_tensor(self, part: np.ndarray) -> Tensor:
        return torch.from_numpy(part.astype(part.dtype.newbyteorder("="), copy=False))

    def read(self, rows: Tensor, columns: slice) -> Tensor:
        ids = rows.cpu()
        if not (ids.diff() >= 0).all():
            ascending, places = ids.sort()
            return self.read(ascending, columns)[places.argsort()]
        _return_freed_memory()
        array = np.asarray(self.array)[:, columns]  # a memmap's own indexing is slower
        shape = (len(ids), array.shape[1])
        out = in_huge_pages(torch.empty((), dtype=self.dtype, device="cpu").expand(shape))
        if out.numel() == 0:
            return out
        row_bytes, column_bytes = (max(abs(stride), 1) for stride in array.strides)
        # In Fortran order, a window is a stretch of one column.
        step = 1 if column_bytes > row_bytes else array.shape[1]
        window = max(self.window_bytes // row_bytes, 1)
        windows = (ids // window).unique_consecutive(return_counts=True)[1]
        sizes = [min(window, n - at) for n in windows.tolist() for at in range(0, n, window)]
        for first in range(0, array.shape[1], step):
            parts = out[:, first : first + step].split(sizes)
            for some, part in zip(ids.split(sizes), parts, strict=True):
                part.copy_(self._as_tensor(array[some.numpy(), first : first + step]))
                _release(self.array)
        return out


class Spilled(Mapped):
    """In a file without a name, which disappears however the process ends."""

    def __init__(
        self, shape: tuple[int, int], dtype: torch.dtype, window_bytes: int, folder: Optional[Path]
    ) -> None:
        # NumPy has no bfloat16, so the bits travel as integers.
        super().__init__(np.empty((0, shape[1]), f"i{dtype.itemsize}"), dtype, window_bytes)
        self.shape, self.filled = shape, 0
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, block: Tensor) -> None:
        # Through a mapping, a full disk would be a signal and not an error.
        self.file.write(bytes_of(block).data)
        self.filled += len(block)
        _return_freed_memory()
        if self.filled == self.shape[0] and block.numel():
            with self.file:
                self.file.flush()
                self.array = np.memmap(self.file, self.array.dtype, "r", shape=self.shape)

    def _as_tensor(self, part: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(part)).view(self.dtype)
