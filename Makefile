# Each target sets up .venv first. All but the demo install ALFWorld's planner, which needs a C++ compiler and CMake.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
BIN := .venv/bin

.PHONY: demo test lint export site setup

demo: .venv/package
	$(BIN)/evoke reproduce --profile demo --only main

# Two workers with one thread each. The experiment notebooks run inside the tests.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2 --skip-folder-re '^[_.]|^experiments$$'
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

export: setup
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

site: setup
	$(BIN)/python docs/build_site.py

setup: .venv/installed

# The planner's build calls a bare `python`, so the venv goes on the PATH.
INSTALL = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt --editable

.venv/package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch .venv/package $@
