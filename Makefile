# Every target makes its own virtual environment. For another Python: make test PYTHON=python3.12 VENV=.venv-3.12
# The newest, as the comparisons with Shardy and XLA need jaxlib 0.12.2, which needs Python 3.12.
PYTHON ?= $(shell .ci/find-python 3.14 3.13 3.12 3.11 || echo python3)
VENV ?= .venv
JOBS ?= 2
# Add gpu to test against XLA's GPU compiler too, and recipes to test those for Flax and PyTorch.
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

# An editable install is interpreted. This one is not editable, and compiles the engine from its present source.
benchmarks: $(VENV)-compiled/bin/python
	"$<" -m pip install --quiet .
	"$<" -m benchmarks $(SECTIONS)

$(BIN)/python $(VENV)-compiled/bin/python:
	"$(PYTHON)" -m venv "$(@:/bin/python=)"

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-for-development: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
