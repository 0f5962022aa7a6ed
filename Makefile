PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes minutes, so pip skips it and Python caches the ones that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint test-lowest docs

demo: .venv/.progress
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-all: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, in site/. Any warning, such as a broken link, is an error.
docs: .venv-docs/.installed
	.venv-docs/bin/mkdocs build --strict

# The site reads the source without importing it, so its tools have a small environment of their own.
.venv-docs/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-docs
	.venv-docs/bin/pip install --quiet --no-compile --group docs
	touch $@

# The contract tests, with every `name>=version` of setup.cfg's install_requires taken as `name==version`.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest tests/contract -n 2 --dist worksteal

.venv-lowest/.installed: setup.cfg
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE '/^install_requires/,/^$$/s/^ +([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[progress,plots]" \
		pytest pytest-xdist pandas tensorboard
	touch $@

# One stamp per extra, so that the demo does not wait for the development tools.
.venv/.%: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
