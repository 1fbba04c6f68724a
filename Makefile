PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/base-installed
	$(BIN)/reindrive demo -o demo --overwrite

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

# The manual's examples, jobs that are killed or fill the disk, and the kernels with their indices checked.
test-slow: .venv/test-installed
	REINDRIVE_SLOW_TESTS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/manual tests/jobs/test_endurance.py \
		tests/jobs/test_generators.py -k "not ray_cluster"
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/scene/test_gaussians.py tests/scene/test_gradients.py \
		tests/scene/test_render.py tests/scene/test_format.py tests/scene/test_lidar.py tests/actors/test_drawing.py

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
