PYTHON ?= python3
BIN = .venv/bin
PYTEST = PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist worksteal

.PHONY: up test test-slow lint bench chaos lock

up: .venv/installed
	exec $(BIN)/bide up $(ARGS)

test: .venv/installed
	$(BIN)/python -m tests.support.prepare
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/installed
	$(BIN)/python -m tests.support.prepare --slow
	$(PYTEST) -m slow $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/pip install -q -c requirements.txt -e '.[bench]'
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: .venv/installed
	$(BIN)/python -m tests.support.prepare
	$(BIN)/python -m tests.chaos $(ARGS)

# Needs uv.
lock:
	uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.txt

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Bide needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@
