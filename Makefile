PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.progress
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One stamp per extra, so that the demo does not wait for the development tools.
.venv/.%: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
