PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Tests that need more than Python. `.ci/run` runs them too.
EXTRA_TESTS := real_model or recordings or sam or browser or agents or soak or packaging

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: dev test test-extra lint format install lock

dev: $(INSTALLED)
	@$(BIN)/farebox dev $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -m "not ($(EXTRA_TESTS))" $(ARGS)

test-extra: $(INSTALLED)
	$(BIN)/pytest -m "$(EXTRA_TESTS)" $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

install: $(INSTALLED)

# Keeps the pinned versions that still fit; `make lock ARGS=--upgrade` moves them.
lock: | $(BIN)/uv
	$(COMPILE) $(ARGS) pyproject.toml --group dev --output-file requirements/dev.txt
	$(COMPILE) $(ARGS) --group installer --output-file requirements/installer.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Farebox needs Python 3.11 or later: try make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes -r requirements/installer.txt

$(INSTALLED): requirements/dev.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --require-hashes -r requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --no-build-isolation --editable .
	@touch $@
