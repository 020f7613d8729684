"""Builds the benchmarks' own C++."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path


def compiled(*arguments: Path | str) -> ctypes.CDLL:
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, *arguments, "-o", f"{folder}/library.so"], check=True)
        return ctypes.CDLL(f"{folder}/library.so")
