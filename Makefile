# `make` leaves .venv/bin/torchrepro and .venv/bin/python. Set PYTHON to build against the torch of
# another interpreter.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# CMake, ninja, ccache and patchelf, where the system has none.
export PATH := $(PATH):$(CURDIR)/.venv/shared/bin

.PHONY: all setup demo wheel test test-gpu test-versions fuzz conformance bench lint format clean

all: setup
	scripts/build

setup:
	scripts/setup

demo: all
	scripts/demo

wheel: setup
	$(BIN)/python scripts/wheel.py $(TORCH)

test: setup
	scripts/build --tests
	build/unit_tests
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

test-gpu: setup
	$(BIN)/python scripts/test_gpu.py "$(OUT)" $(PARTS) $(if $(MINUTES),--minutes $(MINUTES))

test-versions: setup
	scripts/test-versions

fuzz: setup
	scripts/build --tests
	scripts/fuzz $(SECONDS)

conformance: setup
	scripts/build --tests
	$(BIN)/python tests/conformance/run.py
	$(BIN)/python tests/conformance/verify_rates.py

bench: all
	$(BIN)/python bench/run.py

lint: setup
	scripts/lint

format: setup
	scripts/lint --fix

clean:
	rm -rf .venv build dist
