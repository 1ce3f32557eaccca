# Each target sets up what it needs in .venv, with only Python 3.11 or later and no root.
PYTHON ?= python3
BIN := .venv/bin
# The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

# Installing compiles the kernels, so a change in them installs again.
PACKAGE := pyproject.toml $(wildcard reshape_store/kernels/c/*.[ch])

.PHONY: demo test lint benchmarks

demo: .venv/has-command
	mkdir -p build
	$(BIN)/reshape-store convert tests/corpus/namedtuple_results.jld2 build/demo.zarr --overwrite
	$(BIN)/reshape-store verify build/demo.zarr --source tests/corpus/namedtuple_results.jld2

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/has-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-command: $(PACKAGE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: $(PACKAGE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
