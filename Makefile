# Everything is installed into .venv on first use.
PYTHON ?= python3
TORCH ?= torch==2.13.0
CUDA_TORCH ?= torch==2.14.1
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# pip compiles no bytecode here, so Python must keep what it compiles, or each import of torch takes seconds.
unexport PYTHONDONTWRITEBYTECODE

NATIVE_SOURCES := $(shell find $(wildcard csrc cuda tests benchmarks examples) \
	-name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build demo wheel test test-emulated test-old-dgl test-cuda-torch test-stress test-install
.PHONY: test-extensions lint format clean

# The package alone, with kernels for this CPU. A later build adds to those objects.
.venv/usable:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile '$(TORCH)' 'setuptools>=77' ninja numpy
	FRONTGI_SETS=native $(BIN)/pip install --no-compile --no-build-isolation --editable .
	touch $@

# In two steps, because some of the tools come as source, and need an isolated build.
.venv/installed: pyproject.toml | .venv/usable
	$(BIN)/pip install --no-deps --no-build-isolation --editable .
	$(BIN)/pip install --no-compile 'frontgi_torch[dev]'
	touch $@

demo: .venv/usable
	FRONTGI_SETS=native $(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m frontgi_torch
	$(BIN)/python examples/demo.py

# Every instruction set, and CUDA if there is an nvcc, whichever torch is installed.
build wheel: export FRONTGI_CUDA ?= $(if $(shell command -v nvcc),1)
build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

# Torch's libraries and its OpenMP stay outside, since a process must have only one of each.
wheel: .venv/installed
	rm -rf build/wheel build/lib.*
	$(BIN)/pip wheel --no-build-isolation --no-deps --wheel-dir build/wheel .
	$(BIN)/auditwheel repair --exclude 'libtorch*' --exclude 'libgomp*' --wheel-dir dist build/wheel/*.whl

# Two workers with two threads each: a thread that waits must not spin.
test: export FRONTGI_WERROR := 1
test: build lint
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadgroup

test-emulated: build
	PYTHONPATH=.:tests $(BIN)/python -m emulation

# The DGL tests again, on the last release that imports unchanged.
test-old-dgl: .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/old-dgl dgl==1.1.3
	PYTHONPATH=build/old-dgl $(BIN)/python -m pytest tests/test_dgl.py

# Loads the libraries beside a CUDA build of torch, which takes 6 GB. No GPU is needed.
# Then it tries the GPU's script with only the packages that the script asks for.
test-cuda-torch: .venv/installed
	$(PYTHON) -m venv build/cuda-venv
	build/cuda-venv/bin/pip install --quiet --no-compile '$(CUDA_TORCH)' numpy tqdm pytest
	build/cuda-venv/bin/python -m pytest tests/cuda_torch_checks.py
	build/cuda-venv/bin/python -m pytest tests/test_derivatives.py --share 4
	build/cuda-venv/bin/pip install --quiet --no-compile torch_geometric pytest-xdist
	PATH=$(CURDIR)/build/cuda-venv/bin:$$PATH DEVICE=cpu OUT=build/gpu-check scripts/check_gpu.sh \
		--quick check test gather models attention knn gravnet clouds

# Pip has no wheel of these two, and compiling them takes a quarter of an hour.
test-extensions: build
	$(BIN)/pip install --no-deps --no-build-isolation --target build/extensions torch_scatter torch_sparse
	PYTHONPATH=build/extensions $(BIN)/python -m pytest tests/test_sparse_tensors.py tests/test_extensions.py

test-stress: build
	$(BIN)/python -m pytest -s tests/stress_checks.py

test-install:
	PYTHON=$(PYTHON) TORCH='$(TORCH)' scripts/check_install.sh

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

clean:
	rm -rf build dist frontgi_torch/*.so
