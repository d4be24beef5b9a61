# Each target sets up .venv first. All but the demo and the lab install ALFWorld's planner, which needs a C++ compiler and CMake.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
BIN := .venv/bin

.PHONY: demo lab test lint export site setup

demo: .venv/package
	$(BIN)/evoke reproduce --profile demo --only main

lab: .venv/lab nbs/course/_my_lab.ipynb
	$(BIN)/jupyter lab --notebook-dir . nbs/index.ipynb

# The lab without its solutions. It holds the student's work, so it is made only if it is missing.
nbs/course/_my_lab.ipynb: | .venv/lab
	$(BIN)/jupyter nbconvert nbs/course/12_lab.ipynb --to notebook --output _my_lab \
		--TagRemovePreprocessor.enabled True --TagRemovePreprocessor.remove_cell_tags solution \
		--ClearOutputPreprocessor.enabled True

# Two workers with one thread each. The experiments and the two lessons that train run inside the tests, smaller.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2 --skip-folder-re '^[_.]|^experiments$$' \
		--skip-file-re '^[_.]|one_notebook|_lab'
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
	$(BIN)/python docs/check_site.py

setup: .venv/installed

# The planner's build calls a bare `python`, so the venv goes on the PATH.
INSTALL = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt --editable

.venv/package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/lab: .venv/package
	$(INSTALL) '.[lab]'
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch .venv/package .venv/lab $@
