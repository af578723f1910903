PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint bench test-kills test-slurm

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[balancing,dashboard,export,dev]'
	touch $@

demo: install
	$(BIN)/python -m src demo_data
	$(BIN)/python -m src fit --config configs/demo.yaml

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Takes about an hour on two cores. DATA is the folder that holds bracol (docs/bracol.md).
bench: install
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/rivals -r benchmarks/rivals/requirements.txt
	PYTHONPATH=$(abspath $(VENV))/rivals $(BIN)/python benchmarks/speed.py $(DATA) $(ARGS)

# Kills a run 50 times at random moments; `make test` does it three times.
test-kills: install
	STITCHWORK_KILLS=50 $(BIN)/pytest tests/training/test_interruptions.py -k random_kills -s

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
test-slurm: install
	PATH="$(abspath $(BIN)):$$PATH" bash tests/slurm/requeue.sh
