PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint reference setup

demo: $(READY)
	$(BIN)/repana analyze distilbert/distilgpt2 --quick --out runs/demo
	@echo "For the full run: $(BIN)/repana analyze distilbert/distilgpt2 --out runs/full"

# The tests' models are tiny, so two processes of one thread beat one of two.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates docs/options.md and repana/api/recipe_types.py from the declarations of the options.
reference: $(READY)
	$(BIN)/python -m repana.cli.reference

setup: $(READY)

# torch goes first and alone, so that no other package's range picks another build of it.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
