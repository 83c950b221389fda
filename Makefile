# Every target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
# With an NVIDIA GPU, JAX's CUDA build. `make JAX=jax` keeps to the CPU.
JAX ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),'jax[cuda12]')
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-extended lint docs bench clean

demo: $(VENV)/.has-examples
	$(BIN)/python examples/train_classifier.py $(ARGS)

test: $(VENV)/.has-test
	$(PYTEST) -m "not extended" $(ARGS)

test-extended: $(VENV)/.has-test
	$(PYTEST) -m extended $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# The manual, as site/index.html
docs: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# One family alone: make bench FAMILY=pooling
bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(FAMILY) $(ARGS)

clean:
	rm -rf .venv .venv-* .hypothesis .pytest_cache .ruff_cache site

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "fnops needs Python 3.11 or newer: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(JAX)
	@touch $@
