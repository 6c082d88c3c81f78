# `make profile`, `make test` and `make lint` set up their own environment in .venv.
# With PYTHON=python3 on the command line they use that interpreter as it is, and install nothing.
# ARGS goes to the command: make profile ARGS="--skip unified"

ARGS :=
VENV ?= .venv

ifeq ($(origin PYTHON),command line)
export PYTHONPATH := $(CURDIR)/harness$(if $(PYTHONPATH),:$(PYTHONPATH))
else
PYTHON := $(VENV)/bin/python
BASE_PYTHON := $(shell for name in $(PYTHON) python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && break; done)
# cuda12 or cuda13, by the driver and the GPU; nothing without a GPU. A stamp is named after what it installed.
CUDA := $(if $(BASE_PYTHON),$(shell $(BASE_PYTHON) -I harness/allocsight/capture/gpu.py --extra))
RUNTIME := $(VENV)/.installed-$(or $(CUDA),base)
DEVELOPMENT := $(VENV)/.installed-dev
# Tests that time a GPU must have it to themselves.
PARALLEL := $(if $(CUDA),,--numprocesses auto --maxprocesses 4 --dist loadfile)
endif

.PHONY: profile test lint accuracy bench recordings bytecode

profile: $(RUNTIME)
	$(PYTHON) -m allocsight profile $(ARGS)

test: $(DEVELOPMENT) bytecode
	$(PYTHON) -m pytest $(PARALLEL) $(ARGS)

lint: $(DEVELOPMENT)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as main; main()'

accuracy: $(RUNTIME)
	$(PYTHON) tests/accuracy.py

# docs/performance.md gives the method. Single cases: make bench ARGS="single ranks"
TRACE ?= ../shared/traces/recorded/training.sqlite.xz
bench: bytecode
	$(PYTHON) bench/speed.py --trace "$(TRACE)" $(ARGS)

# Makes the last live `make profile` the recordings that ship.
recordings: $(RUNTIME)
	$(PYTHON) -c 'import pathlib, allocsight.suite.recordings as r; r.adopt(pathlib.Path("reports"))'

# As pip does for an installed package. Under PYTHONDONTWRITEBYTECODE, every process would compile it anew.
bytecode: $(RUNTIME)
	@$(PYTHON) -m compileall -q harness/allocsight

$(VENV)/bin/pip:
	$(if $(BASE_PYTHON),,$(error allocsight needs Python 3.11 or later: name one with BASE_PYTHON=))
	$(BASE_PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing allocsight into $(VENV); the first time takes a minute or two."
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@

.NOTPARALLEL:
