# `make` leaves .venv/bin/torchrepro and .venv/bin/python. Set PYTHON to build against the torch of
# another interpreter.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# CMake, ninja, ccache and patchelf, where the system has none.
export PATH := $(PATH):$(CURDIR)/.venv/shared/bin

.PHONY: all setup demo wheel test test-gpu test-versions fuzz conformance bench lint format clean

all: setup
	tools/build

setup:
	tools/setup

demo: all
	tools/demo

wheel: setup
	$(BIN)/python tools/wheel.py $(TORCH)

test: setup
	tools/build --tests
	build/unit_tests
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

test-gpu: setup
	$(BIN)/python tools/test_gpu.py "$(OUT)" $(PARTS) $(if $(MINUTES),--minutes $(MINUTES))

test-versions: setup
	tools/test-versions

fuzz: setup
	tools/build --tests
	tools/fuzz $(SECONDS)

conformance: setup
	tools/build --tests
	$(BIN)/python tests/conformance/run.py
	$(BIN)/python tests/conformance/verify_rates.py

bench: all
	$(BIN)/python tools/bench/run.py

lint: setup
	tools/lint

format: setup
	tools/lint --fix

clean:
	rm -rf .venv build dist
