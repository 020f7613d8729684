"""Runs the test suite on the emulated CUDA kernels. The arguments are pytest's."""

import os
import sys

import emulation

emulation.build()
arguments = [sys.executable, "-m", "pytest", "--device", "emulated", *sys.argv[1:]]
os.execve(sys.executable, arguments, emulation.environment())
