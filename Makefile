# The version in .python-version if this machine has it, since every dependency has a build for it.
PINNED_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell python$(PINNED_VERSION) -c '' 2>/dev/null && echo python$(PINNED_VERSION) \
	|| uv python find --no-project $(PINNED_VERSION) 2>/dev/null || echo python3)
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
VENV ?= .venv
BIN := $(VENV)/bin
VENV_STAMP := $(VENV)/created-with-$(PYTHON_VERSION)
OTHER_VERSIONS := $(filter-out %/python$(PYTHON_VERSION),$(wildcard $(VENV)/lib/python3.*))
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-slow lint

demo: $(VENV)/installed
	$(BIN)/rlrobot demo

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A virtual environment of another Python version is replaced.
$(VENV_STAMP):
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 14) else "rlrobot needs Python 3.14 or later. Name one with: make PYTHON=python3.14")'
	$(PYTHON) -m venv $(if $(and $(OTHER_VERSIONS),$(wildcard $(VENV)/pyvenv.cfg)),--clear) $(VENV)
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt $(VENV_STAMP)
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt $(VENV_STAMP)
	$(INSTALL) '.[dev]' || { [ $(PYTHON_VERSION) = $(PINNED_VERSION) ] || echo "The tests need Ray and ONNX Runtime, which may have no build for Python $(PYTHON_VERSION). Install Python $(PINNED_VERSION)."; exit 1; }
	touch $@
