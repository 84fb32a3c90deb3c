PYTHON ?= python3
BIN = .venv/bin
PYTEST = $(BIN)/pytest -n 3 --dist worksteal
RUNTIME = .venv/requirements.installed
DEV = .venv/requirements-dev.installed
NEWEST_TESTS = tests/deploy/test_host*.py tests/deploy/test_install.py tests/engagement/test_smtp.py \
	tests/engagement/test_suppressions.py tests/recovery/engine/test_dropped_effects.py \
	tests/recovery/engine/test_async_flows.py tests/recovery/test_compat.py tests/recovery/test_compiled_queries.py tests/test_project.py

PIP = $$(test -x $(BIN)/pip && echo $(BIN)/python || echo $(PYTHON)) -m pip
# uv installs several times faster than pip. It is large, so it stays only while it is in use.
GET_UV = $(PIP) install -qq --no-cache-dir --upgrade --target .venv/uv uv==0.13.15
PIP_INDEX = $$($(PIP) config list | sed -n "s/^[^.]*\.index-url='\(.*\)'/\1/p" | head -n 1)
UV = UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$(PIP_INDEX)}" .venv/uv/bin/uv --quiet --no-cache
LOCK = $(UV) pip compile pyproject.toml --universal --python-version 3.11 --no-header --no-annotate

# To save time and disk, installing leaves no bytecode. So Python must keep that of what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: up test test-slow newest test-newest lint bench chaos messages lock

up: $(RUNTIME)
	@exec $(BIN)/bide up $(ARGS)

test: $(DEV)
	$(BIN)/python -m tests.support.prepare
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(DEV)
	$(BIN)/python -m tests.support.prepare --slow
	$(PYTEST) -m slow $(ARGS)

# The newest Python and Django, with no lock file, in build/newest.
newest:
	$(PYTHON) -m tests.support.newest

test-newest: newest
	build/newest/bin/pytest -n 2 $(or $(ARGS),$(NEWEST_TESTS))

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV)
	$(BIN)/pip install -q -c requirements-dev.txt -e '.[bench]'
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: $(DEV)
	$(BIN)/python -m tests.support.prepare
	$(BIN)/python -m tests.chaos $(ARGS)

messages: $(DEV)
	$(BIN)/python -m tests.support.catalogues

lock: | $(BIN)/activate
	@$(GET_UV)
	@$(LOCK) --extra dev -o requirements-dev.txt
	@$(LOCK) --extra otel --extra beat -c requirements-dev.txt -o requirements.txt
	@rm -r .venv/uv

# Giving the environment its pip is slow, so uv does that later if this Python has a pip to fetch uv with.
$(BIN)/activate:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Bide needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	@echo "Creating the environment in .venv."
	@$(PYTHON) -m venv $$($(PYTHON) -c 'import pip' 2>/dev/null && echo --without-pip) .venv

# pip takes over where uv fails, since only pip reads the rest of pip's configuration.
# A package that was half copied counts as installed, so after an interruption all are installed again.
.venv/%.installed: %.txt pyproject.toml | $(BIN)/activate
	@echo "Installing the packages in $<. This is done once."
	@again=$$(test -e $@.begun && echo --force-reinstall); touch $@.begun; \
	$(GET_UV) && $(UV) pip install --python .venv $$again --no-deps -r $< -e . pip || { \
		echo "Trying pip instead." && $(BIN)/python -m ensurepip --default-pip >/dev/null \
		&& $(BIN)/pip install -q --no-compile $$again --no-deps -r $< -e .; }
	@rm -rf .venv/uv $@.begun
	@touch $@ $(RUNTIME)
	@# On another core, compile what the workers and the web server will otherwise each compile at once.
	@$(BIN)/python -c 'import celery.bin.celery, celery.apps.worker, redis, uvicorn, mcp.server' >/dev/null 2>&1 &
