PYTHON ?= python3
BIN := .venv/bin
CODE := interp_physics tests analyses benchmarks scripts examples

.PHONY: study test docs findings gpu benchmarks bounds

study: .venv/installed
	$(BIN)/interp-physics study $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/vulture
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Builds the manual as a site, in build/site. A broken link or anchor fails it.
docs: .venv/installed-docs
	$(BIN)/mkdocs build

# Redraws every figure of docs/findings.md. ARGS=--retrain trains and measures every run first.
findings: .venv/installed
	for script in analyses/q?_*.py analyses/q??_*.py; do $(BIN)/python $$script $(ARGS) || exit 1; done

# On a machine with CUDA, where torch is installed already, give BIN the folder of its python.
gpu:
	$(BIN)/python -m pytest -q tests/test_gpu*.py
	$(BIN)/python benchmarks/run.py --gpu

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/run.py $(ARGS)

# Tries the lowest torch and transformer-lens that are declared, and then the newest. It downloads several GB.
LOWEST = $(shell sed -nE 's/^ *"(torch|transformer-lens)>=([0-9.]+),.*/\1==\2/p' pyproject.toml)
bounds:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	for pins in "$(LOWEST)" ""; do \
		$(PYTHON) -m venv --clear "$$folder"; \
		"$$folder/bin/pip" install --no-compile . $$pins; \
		"$$folder/bin/python" scripts/check_install.py; \
	done

.venv/installed: pyproject.toml constraints.txt
	@sh scripts/install.sh "$(PYTHON)" --constraint constraints.txt --editable .
	@touch $@

.venv/installed-docs: pyproject.toml constraints.txt
	@sh scripts/install.sh "$(PYTHON)" --constraint constraints.txt --editable '.[docs]'
	@touch .venv/installed $@

.venv/installed-dev: pyproject.toml constraints.txt
	@sh scripts/install.sh "$(PYTHON)" --constraint constraints.txt --editable '.[dev]'
	@touch .venv/installed .venv/installed-docs $@
