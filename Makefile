# Every target makes its own virtual environment. For another Python: make test PYTHON=python3.12 VENV=.venv-3.12
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
# Add gpu to test against XLA's GPU compiler too.
EXTRAS ?= test,lint
BIN := $(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --editable

.PHONY: demo test lint format benchmarks

demo: $(VENV)/.installed
	"$(BIN)/shardfold-opt" examples/mlp.mlir --sdy-propagation-pipeline

test: $(VENV)/.installed-for-development
	"$(BIN)/lit" --succinct --verbose --no-progress-bar --workers $(JOBS) test
	"$(BIN)/pytest" --quiet --numprocesses $(JOBS)

lint: $(VENV)/.installed-for-development
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

format: $(VENV)/.installed-for-development
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

# Installs afresh, and so compiles the engine from its present source.
benchmarks: $(BIN)/python
	$(INSTALL) .
	"$(BIN)/python" -m benchmarks $(SECTIONS)

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-for-development: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
