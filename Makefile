PYTHON ?= python3
BIN := .venv/bin
# mypy cannot read the package mapping in pyproject.toml, and `make gpu` installs nothing: both use links.
LINKS := build/links

.PHONY: bench test lint peers gpu

bench: .venv/installed
	$(BIN)/thanos-gnn bench --dataset products-shaped --scale 0.1 --out runs/bench

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(LINKS) $(BIN)/mypy -p thanos_gnn

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

$(LINKS):
	mkdir -p $@/thanos_gnn
	for package in kernels sampler models harness; do ln -s ../../../$$package $@/thanos_gnn/; done
