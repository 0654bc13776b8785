PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-all lint format

install: $(INSTALLED)

# uv installs in a tenth of pip's time. Compiling now saves seconds at every start of Beam.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]' \
		|| $(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/shardsmith demo demo

test: install
	$(BIN)/python -m pytest -n auto -m 'not slow' $(PYTEST_FLAGS)

test-all: install
	$(BIN)/python -m pytest -n auto $(PYTEST_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
