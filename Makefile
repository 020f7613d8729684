# Everything is installed into .venv on first use.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

NATIVE_SOURCES := $(shell find $(wildcard csrc cuda tests benchmarks examples) \
	-name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build demo test lint format clean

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
