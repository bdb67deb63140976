PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# One thread a process: threads that share a core spin while they wait for each other.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# Bytecode is kept as modules are imported, so the test install need not compile all of PyTorch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run test pytest test-fast test-compat lint bench clean

install: .venv/.installed

run: .venv/.installed
	$(BIN)/python -m experiments.run model=granite-350m task=refunds $(ARGS)

# Side by side, since mypy uses only one core.
test: .venv/.installed-test
	$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: .venv/.installed-test
	$(PYTEST) -m "not compat" $(ARGS)

# Needs no download, and leaves out the slow tests.
test-fast: .venv/.installed-test
	$(PYTEST) -m "not download and not slow" $(ARGS)

test-compat: .venv/.installed-test
	$(BIN)/pytest -m compat $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Leaves downloaded models, and any calibration.json in this folder.
clean:
	rm -rf .venv .ots_cache outputs dist .mypy_cache .pytest_cache .ruff_cache
	find ots experiments benchmarks tests -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("ots needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]" --no-compile
	@touch $@
