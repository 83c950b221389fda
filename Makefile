# Every target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
# With an NVIDIA GPU, the newest CUDA build of JAX that it and its driver support: CUDA 13 needs
# driver 580 and compute capability 7.5, and CUDA 12 driver 525. `make JAX=jax` keeps to the CPU.
CUDA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
  | awk -F, 'NR == 1 && $$1 + 0 >= 525 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? 13 : 12) }')
JAX ?= $(if $(CUDA),'jax[cuda$(CUDA)]')
BIN := $(VENV)/bin
# The targets for a real GPU install nothing. They use $(VENV) if it exists, and else $(PYTHON).
INSTALLED := $(or $(wildcard $(BIN)/python),$(PYTHON))
# The cost model's own environment, which needs Python 3.12 or newer.
COST_VENV ?= .venv-cost
COST_PYTHON ?= $(shell .ci/newest-python)
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-extended test-exhaustive test-gpu lint docs bench bench-gpu cost clean

demo: $(VENV)/.has-examples
	$(BIN)/python examples/train_classifier.py $(ARGS)

test: $(VENV)/.has-test
	$(PYTEST) -m "not extended" $(ARGS)

test-extended: $(VENV)/.has-test
	$(PYTEST) -m "extended and not exhaustive" $(ARGS)

# Every contract on every row of the table, where the other two suites take one row of each kind.
test-exhaustive: $(VENV)/.has-test
	$(PYTEST) -m exhaustive $(ARGS)

test-gpu:
	@$(INSTALLED) -c 'import jax; print("Testing on", jax.devices()[0].device_kind)'
	$(INSTALLED) -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m "gpu and not rerun" \
	  $(addprefix tests/,contracts losses loops normalization numerics pooling tree tuning) $(ARGS)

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

bench-gpu:
	$(INSTALLED) -m benchmarks.gpu.timed $(FAMILY) $(ARGS)

# Every op, priced on a model of an H100. It needs Linux, and no GPU.
cost: $(COST_VENV)/.has-compiler
	$(COST_VENV)/bin/python -m benchmarks.gpu.cost $(FAMILY) $(ARGS)

clean:
	rm -rf .venv .venv-* .hypothesis .jax_cache .pytest_cache .ruff_cache site

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "fnops needs Python 3.11 or newer: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(COST_VENV)/.has-compiler: pyproject.toml
	$(or $(COST_PYTHON),$(error The cost model needs Python 3.12 or newer: name one, as in \
	  make cost COST_PYTHON=python3.12)) -m venv $(COST_VENV)
	$(COST_VENV)/bin/python -m pip install --quiet --editable ".[cost]"
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(JAX)
	@touch $@
