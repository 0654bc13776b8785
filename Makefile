PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AIRFLOW := $(VENV)-airflow
TORCH := $(VENV)-torch
AUDIT := $(VENV)-audit
NEWEST := $(VENV)-newest
AZURITE := $(VENV)-azurite/node_modules/.bin/azurite-blob
PRISM := $(VENV)-prism/prism
INSTALLED := $(VENV)/.installed
PINS := deploy/requirements.txt
HAS_GO := $(shell command -v go)
HAS_NPM := $(shell command -v npm)
PYTEST = $(BIN)/python -m pytest -n auto --dist loadfile $(PYTEST_FLAGS)
WITH_TOOLS = SHARDSMITH_AIRFLOW_PYTHON=$(abspath $(AIRFLOW))/bin/python SHARDSMITH_TORCH_PYTHON=$(abspath $(TORCH))/bin/python \
	SHARDSMITH_AUDIT_PYTHON=$(abspath $(AUDIT))/bin/python SHARDSMITH_AZURITE=$(abspath $(AZURITE)) \
	$(if $(HAS_GO),SHARDSMITH_PRISM=$(abspath $(PRISM)))

.PHONY: install install-prism install-azurite install-all bytecode demo test test-slow test-newest test-all stress lint format

install: $(INSTALLED)

# uv installs in a tenth of pip's time. Compiling now saves seconds at every start of Beam.
# Installing also builds the JPEG kernel, beside its source. Versions are those of the container image,
# so that the tests run what is deployed, and a library's new release changes nothing until the pins move.
$(INSTALLED): pyproject.toml setup.py $(PINS) $(wildcard shardsmith/images/jpeg_kernel/*.[ch])
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--constraint $(PINS) --reinstall-package shardsmith --editable '.[dev]' \
		|| $(BIN)/python -m pip install --constraint $(PINS) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/shardsmith demo demo

# Many tests start a process, and under PYTHONDONTWRITEBYTECODE each would compile the source again.
bytecode: install
	$(BIN)/python -m compileall -q beam_pipelines shardsmith transforms

test: bytecode
	$(PYTEST) -m 'not slow'

# Airflow has an environment of its own, as it would on a scheduler.
$(AIRFLOW)/.installed: deploy/airflow/requirements.txt | $(INSTALLED)
	test -x $(AIRFLOW)/bin/python || $(PYTHON) -m venv $(AIRFLOW)
	$(BIN)/uv pip install --quiet --python $(AIRFLOW)/bin/python --requirement $<
	touch $@

# So has PyTorch, beside nothing but the light reader, as it would on a training machine.
$(TORCH)/.installed: reader/pyproject.toml tests/pytorch/requirements.txt | $(INSTALLED)
	test -x $(TORCH)/bin/python || $(PYTHON) -m venv $(TORCH)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(TORCH)/bin/python \
		--requirement tests/pytorch/requirements.txt --editable 'reader[azure,s3]'
	touch $@

# An audit needs both Beam and PyTorch. Its tests reach no network, so their model is downloaded now.
$(AUDIT)/.installed: pyproject.toml $(PINS) tests/pytorch/requirements.txt | $(INSTALLED)
	test -x $(AUDIT)/bin/python || $(PYTHON) -m venv $(AUDIT)
	$(BIN)/uv pip install --quiet --python $(AUDIT)/bin/python --constraint $(PINS) \
		--constraint tests/pytorch/requirements.txt --requirement pyproject.toml --extra audit
	HF_HOME=$(AUDIT)/huggingface $(AUDIT)/bin/hf download timm/resnet18.a1_in1k config.json model.safetensors
	touch $@

# What `pip install .` gives today, without the pins.
$(NEWEST)/.installed: pyproject.toml | $(INSTALLED)
	test -x $(NEWEST)/bin/python || $(PYTHON) -m venv $(NEWEST)
	$(BIN)/uv pip install --quiet --upgrade --python $(NEWEST)/bin/python --requirement $< gcp-storage-emulator pytest
	touch $@

# Prism, Beam's portable runner, is a second engine to test against. Its version must be Beam's.
$(PRISM): $(INSTALLED)
	GOBIN=$(abspath $(@D)) go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$$($(BIN)/python -c \
		'from importlib.metadata import version; print(version("apache-beam"))')
	touch $@

install-prism: $(PRISM)

# Azurite is Microsoft's emulator of Azure Storage.
$(AZURITE):
	npm install --silent --no-audit --no-fund --prefix $(VENV)-azurite azurite@3.35.0

install-azurite: $(AZURITE)

install-all: install $(NEWEST)/.installed $(AIRFLOW)/.installed $(TORCH)/.installed $(AUDIT)/.installed \
	$(if $(HAS_GO),install-prism) $(if $(HAS_NPM),install-azurite)

test-slow: install-all bytecode
	$(WITH_TOOLS) $(PYTEST) -m slow

# Beam's private names, the main job on a real pipeline, and a submission to Dataflow.
test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python -m pytest -m 'not slow' $(PYTEST_FLAGS) tests/transforms tests/jobs/test_classification.py \
		tests/beam_pipelines/test_dataflow.py

test-all: test test-slow test-newest

stress: install-all
	$(WITH_TOOLS) $(BIN)/python -m tests.stress
	SHARDSMITH_LIFETIMES=10 $(BIN)/python -m pytest tests/engine/test_lifetime.py
	$(BIN)/python -m tests.fuzz --cases 3000
	$(BIN)/python -m tests.fuzz_jpeg

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
