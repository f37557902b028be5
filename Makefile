PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# The tests' models are tiny, so two processes of one thread beat one of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-slow lint docs reference setup

demo: $(READY)
	$(BIN)/repana analyze distilbert/distilgpt2 --quick --out runs/demo
	@echo "For the full run: $(BIN)/repana analyze distilbert/distilgpt2 --out runs/full"

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	mkdir -p build/manual
	ln -sf $(addprefix ../../,README.md CONTRIBUTING.md CITATION.cff docs examples figures) build/manual
	$(BIN)/mkdocs build --strict

# Regenerates docs/reference/commands.md and repana/api/recipe_types.py from the declarations of the options.
reference: $(READY)
	$(BIN)/python -m repana.cli.reference

setup: $(READY)

# torch goes first and alone, so that no other package's range picks another build of it.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
