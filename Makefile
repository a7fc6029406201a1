# Needs Python 3.11 or later. Every target sets up .venv by itself; ARGS goes to its command.
PYTHON3 ?= python3
VENV ?= .venv
PYTHON := $(VENV)/bin/python
# An older wheel is better than a newer source that needs a compiler, as on an Intel Mac.
INSTALL := $(PYTHON) -m pip install --quiet --disable-pip-version-check --prefer-binary
RUNNABLE := $(VENV)/.runnable
READY := $(VENV)/.ready
CLIENT ?= presence_ws/web/presence.js
ESBUILD := client/node_modules/.ready
FRAMEWORKS := tests/frontend/node_modules/.ready tests/frontend/react18/node_modules/.ready

.PHONY: run swarm test lint format client frameworks bench autobahn clean

run: $(RUNNABLE)
	exec $(VENV)/bin/presence-ws serve --demo $(ARGS)

swarm: $(RUNNABLE)
	@exec $(PYTHON) -m loadtest swarm $(ARGS)

test: $(READY)
	$(PYTHON) -m pytest -n auto --maxprocesses 6 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(VENV)/bin/lint-imports --no-cache --no-logo

format: $(READY)
	$(PYTHON) -m ruff format .
	$(PYTHON) -m ruff check --fix .

# Needs Node. Its result is committed.
client: $(ESBUILD)
	node client/build.js $(CLIENT)

# What the tests of the npm package build their pages with. They make this themselves.
frameworks: $(FRAMEWORKS)

bench: $(READY)
	$(PYTHON) -m loadtest bench $(ARGS)

autobahn: $(READY)
	$(PYTHON) -m loadtest autobahn $(ARGS)

clean:
	rm -rf $(VENV) build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	rm -rf $(dir $(ESBUILD) $(FRAMEWORKS))

$(ESBUILD) $(FRAMEWORKS): %/node_modules/.ready: %/package.json
	cd $* && npm install --silent --no-audit --no-fund --no-package-lock
	@touch $@

$(VENV)/bin/pip:
	@$(PYTHON3) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one, as in make PYTHON3=python3.12")'
	$(PYTHON3) -m venv $(VENV)

$(RUNNABLE): pyproject.toml | $(VENV)/bin/pip
	@echo "Installing presence-ws into $(VENV) ..."
	@$(INSTALL) --editable .
	@touch $@

$(READY): pyproject.toml | $(VENV)/bin/pip
	@echo "Installing presence-ws and its development tools into $(VENV) ..."
	@$(INSTALL) --editable '.[dev]'
	@touch $@ $(RUNNABLE)
