# Everything is installed into .venv on first use.
PYTHON ?= python3
TORCH ?= torch==2.13.0
CUDA_TORCH ?= torch==2.14.1
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

NATIVE_SOURCES := $(shell find $(wildcard csrc cuda tests benchmarks examples) \
	-name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build demo test test-old-dgl test-cuda-torch test-stress test-install lint format clean

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)' 'setuptools>=77' ninja numpy
	$(BIN)/pip install --no-build-isolation --editable '.[dev]'
	touch $@

build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python -m frontgi_torch
	$(BIN)/python examples/demo.py

test: export FRONTGI_WERROR := 1
test: build lint
	$(BIN)/python -m pytest

# The DGL tests again, on the last release that imports unchanged.
test-old-dgl: .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/old-dgl dgl==1.1.3
	PYTHONPATH=build/old-dgl $(BIN)/python -m pytest tests/test_dgl.py

# Loads the libraries beside a CUDA build of torch, which takes 6 GB. No GPU is needed.
test-cuda-torch: .venv/installed
	$(PYTHON) -m venv build/cuda-venv
	build/cuda-venv/bin/pip install --quiet --no-compile '$(CUDA_TORCH)' numpy tqdm pytest
	build/cuda-venv/bin/python -m pytest tests/cuda_torch_checks.py tests/test_derivatives.py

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
	rm -rf build frontgi_torch/*.so
