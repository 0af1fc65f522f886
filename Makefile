PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode

.PHONY: setup setup-train demo test lint test-programs faults bench

setup: .venv/.runtime

setup-train: .venv/.train

demo: setup
	@exec $(BIN)/framewatch demo $(ARGS)

# Two test processes share the cores, so the libraries' idle threads must not spin.
test: export OMP_WAIT_POLICY = passive
test: export OPENBLAS_THREAD_TIMEOUT = 4
test:
	$(MAKE) --jobs 2 lint test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

test-programs:
	scripts/install-test-programs.sh

faults: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m faults $(ARGS)

bench: .venv/.dev .venv/opponents/.ready
	PYTHONPATH=benchmarks $(BIN)/python -m speed $(ARGS)

.venv/opponents/.ready: benchmarks/opponents/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv/opponents
	$(BIN)/uv pip install --python .venv/opponents/bin/python --compile-bytecode --requirements $<
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit("Framewatch needs Python 3.11 or newer: make PYTHON=python3.12 ..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check uv

.venv/.runtime: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

.venv/.train .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e '.[$*]'
	@touch $@ .venv/.runtime
