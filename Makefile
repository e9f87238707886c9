# `make` leaves .venv/bin/torchrepro and .venv/bin/python. Set PYTHON to build against the torch of
# another interpreter.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# CMake, ninja, ccache and patchelf, where the system has none.
export PATH := $(PATH):$(CURDIR)/.venv/shared/bin

.PHONY: all setup demo wheel check test test-sanitized test-gpu test-versions fuzz conformance \
	bench lint format clean

all: setup
	tools/build

setup:
	tools/setup

demo: all
	tools/demo

wheel: setup
	$(BIN)/python tools/wheel.py $(TORCH)

# The quick checks to run before a commit.
check: setup
	tools/build --tests
	build/unit_tests
	tools/lint --changed
	$(BIN)/python -m pytest -q -n 2 tests/end_to_end/test_commands.py

test: setup
	tools/build --tests
	build/unit_tests
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

test-sanitized: setup
	tools/test-sanitized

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
