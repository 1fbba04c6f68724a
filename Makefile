PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/base-installed
	$(BIN)/reindrive demo -o demo --overwrite

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@ .venv/base-installed
