"""Checks that ``out`` may be replaced, and replaces it."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frontgi_torch.inference import stores
from frontgi_torch.inference.ranks import Ranks


def writable_folder(name: str, path: Path) -> Path:
    if not path.is_dir():
        raise FileNotFoundError(f"{name} needs the folder {path}, which does not exist")
    _require_writable(name, path)
    return path


def _require_writable(name: str, path: Path) -> None:
    if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # root may do all
        raise PermissionError(f"{name} needs to write to {path}, which is write-protected")


def _files_behind(array: Any) -> Iterator[tuple[int, int]]:
    """By device and inode. Only the kernel knows which file a tensor or a view maps."""
    is_dense = isinstance(array, Tensor) and array.layout == torch.strided
    address = array.data_ptr() if is_dense else array.ctypes.data if hasattr(array, "ctypes") else 0
    for line in Path("/proc/self/maps").read_bytes().splitlines() if address else ():
        span, _, _, device, inode, *name = line.split(maxsplit=5)
        low, high, major, minor = (int(n, 16) for n in span.split(b"-") + device.split(b":"))
        if low <= address < high and name:
            yield os.makedev(major, minor), int(inode)
            if os.path.exists(name[0]):  # on overlayfs and btrfs, stat gives another device
                yield os.stat(name[0]).st_dev, os.stat(name[0]).st_ino


def replaceable(out: Path, **inputs: Any) -> Path:
    """The file that ``out`` names, unless replacing it would destroy something."""
    if out.exists():
        if not out.is_file():
            error = IsADirectoryError if out.is_dir() else ValueError
            raise error(f"out must name a file, but {out} is not a regular file")
        _require_writable("out", out)
        for name, given in inputs.items():
            for part in given if isinstance(given, tuple) else [given]:
                if (out.stat().st_dev, out.stat().st_ino) in _files_behind(part):
                    raise ValueError(f"out is {out}, which holds the input {name}")
    return writable_folder("out", out.resolve().parent) / out.resolve().name


def _write(path: Path, shape: Any, dtype: torch.dtype, blocks: Iterator[Tensor]) -> None:
    dtype = torch.float32 if dtype == torch.bfloat16 else dtype
    description = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype.str
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            header = {"descr": description, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for block in blocks:
                file.write(stores.bytes_of(block.to(dtype)).data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def publish(path: Path, shape: Any, dtype: torch.dtype, blocks: Any, ranks: Ranks) -> None:
    """The first rank writes a ``.npy`` file that replaces ``path`` whole, or not at all."""
    with ranks.agreeing():
        try:
            if ranks.rank == 0:
                _write(path, shape, dtype, blocks)
        finally:
            deque(blocks if ranks.size > 1 else (), 0)  # each block is an exchange among all ranks
    with ranks.agreeing() as facts:
        facts["out, which must be one file for all"] = path.stat().st_size, path.stat().st_mtime_ns
