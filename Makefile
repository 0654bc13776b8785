PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AIRFLOW := $(VENV)-airflow
INSTALLED := $(VENV)/.installed
PYTEST = $(BIN)/python -m pytest -n auto --dist loadfile $(PYTEST_FLAGS)

.PHONY: install install-all demo test test-slow test-all stress lint format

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
	$(PYTEST) -m 'not slow'

# Airflow has an environment of its own, as it would on a scheduler.
$(AIRFLOW)/.installed: deploy/airflow/requirements.txt | $(INSTALLED)
	test -x $(AIRFLOW)/bin/python || $(PYTHON) -m venv $(AIRFLOW)
	$(BIN)/uv pip install --quiet --python $(AIRFLOW)/bin/python --requirement $<
	touch $@

install-all: install $(AIRFLOW)/.installed

test-slow: install-all
	SHARDSMITH_AIRFLOW_PYTHON=$(abspath $(AIRFLOW))/bin/python $(PYTEST) -m slow

test-all: test test-slow

stress: install
	$(BIN)/python -m tests.stress
	$(BIN)/python -m tests.fuzz

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
