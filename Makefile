PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Many container images set this, and then each command compiles every library that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Tests that need more than Python. `.ci/run` runs them too.
EXTRA_TESTS := real_model or recordings or sam or browser or agents or shell or soak or packaging

# One worker more than there are cores, since tests also wait. `make test WORKERS=0` runs them in one process.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 8))')
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

COMPILE := $(BIN)/uv pip compile --quiet --generate-hashes --no-header --no-annotate
FOR_USERS := --universal --python-version 3.11
FOR_LAMBDA := --python-platform linux --python-version 3.14
CONVERTER := tests/support/real_model/requirements
SPEAKER := tests/support/real_model/speaker
MINISTACK := tests/deployment/engines/ministack

.PHONY: dev test test-extra bench bench-features simulate lint format install lock

dev: $(INSTALLED)
	@$(BIN)/farebox dev $(ARGS)

test: $(INSTALLED)
	$(PYTEST) -m "not ($(EXTRA_TESTS))" $(ARGS)

test-extra: $(INSTALLED)
	$(PYTEST) -m "$(EXTRA_TESTS)" $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

bench-features: $(INSTALLED)
	$(BIN)/python -m benchmarks.features $(ARGS)

simulate: $(INSTALLED)
	$(BIN)/python -m tests.simulator --requests 1000000 $(ARGS)

# `sam build` calls this for each function, with ARTIFACTS_DIR set.
build-%: $(INSTALLED)
	$(BIN)/python -m functions.bundle $* "$$ARTIFACTS_DIR"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

install: $(INSTALLED)

# Keeps the pinned versions that still fit; `make lock ARGS=--upgrade` moves them.
lock: | $(BIN)/uv
	$(COMPILE) $(FOR_USERS) $(ARGS) pyproject.toml --group dev --output-file requirements/dev.txt
	$(COMPILE) $(FOR_USERS) $(ARGS) --group installer --output-file requirements/installer.txt
	$(COMPILE) $(FOR_USERS) $(ARGS) $(CONVERTER).in --output-file $(CONVERTER).txt
	$(COMPILE) $(FOR_USERS) $(ARGS) $(SPEAKER).in --output-file $(SPEAKER).txt
	$(COMPILE) $(FOR_LAMBDA) $(ARGS) $(MINISTACK).in --output-file $(MINISTACK).txt
	for group in gateway workers admin; do \
	  $(COMPILE) $(FOR_LAMBDA) --constraints requirements/dev.txt --group $$group --output-file requirements/$$group.txt || exit; \
	done
	for group in sam lambda-runtime; do \
	  $(COMPILE) $(FOR_LAMBDA) $(ARGS) --group $$group --output-file requirements/$$group.txt || exit; \
	done

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Farebox needs Python 3.11 or later: try make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes -r requirements/installer.txt

$(INSTALLED): requirements/dev.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --require-hashes -r requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --no-build-isolation --editable .
	@touch $@
