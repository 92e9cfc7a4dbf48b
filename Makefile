PYTHON ?= python3
BIN := .venv/bin
CODE := interp_physics tests analyses benchmarks scripts

.PHONY: study test findings benchmarks

study: .venv/installed
	$(BIN)/interp-physics study $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/pytest -q $(ARGS)

# Redraws every figure of docs/findings.md. ARGS=--retrain trains and measures every run first.
findings: .venv/installed
	for script in analyses/q[0-9]*.py; do $(BIN)/python $$script $(ARGS) || exit 1; done

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch .venv/installed $@
