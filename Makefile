# Every target makes its own virtual environment. For another Python: make test PYTHON=python3.12 VENV=.venv-3.12
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin

.PHONY: demo test lint format

demo: $(VENV)/.installed
	"$(BIN)/shardfold-opt" examples/mlp.mlir --sdy-propagation-pipeline

test: $(VENV)/.installed-test
	"$(BIN)/lit" --succinct --verbose --no-progress-bar --workers $(JOBS) test
	"$(BIN)/pytest" --quiet --numprocesses $(JOBS)

lint: $(VENV)/.installed-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

format: $(VENV)/.installed-lint
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	"$(BIN)/python" -m pip install --quiet --editable '.[$*]'
	touch $@
