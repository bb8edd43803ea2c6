PYTHON ?= python3
BIN := .venv/bin
# mypy cannot read the package mapping in pyproject.toml, and some targets install nothing: they use links.
LINKS := build/links
PEERS ?= .peers
DEVICE ?= cuda
SCALE ?= 1
DATA ?= data
RESULTS ?= results
TESTS ?= tests
GRAPH := --dataset products-shaped --scale $(SCALE) --data-root "$(DATA)"
LINKED := PYTHONPATH="$(CURDIR)/$(LINKS)" $(PYTHON)
HARNESS := $(LINKED) -m thanos_gnn.harness
# Files start in the order that tests/conftest.py gives them.
TWO_WORKERS := -n 2 --dist loadfile --no-loadscope-reorder
GPU_PARTS := $(addprefix gpu-,check test-kernels test-sampler test-models test-harness kernels peers efficiency scaling)
NO_GPU := error: the torch of $(PYTHON) sees no GPU; use a machine with one, or set PYTHON to an interpreter whose torch has CUDA

# Installing leaves each module to be compiled when it is first imported, and the tests start Python dozens of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-all test-sparse test-floors simulate lint docs peers gpu gpu-present $(GPU_PARTS)
# Timings must have the machine to themselves.
.NOTPARALLEL:

bench: .venv/installed
	$(BIN)/thanos-gnn bench --dataset products-shaped --scale 0.1 --out runs/bench

test: TIER := -m 'not slow'
test test-all: .venv/installed
	OMP_NUM_THREADS=1 THANOS_TEST_PEERS="$(PEERS)" $(BIN)/pytest -q $(TWO_WORKERS) $(TIER) $(TESTS)

# PROFILE=1 also prints the lines of source behind each figure.
simulate: .venv/installed
	$(BIN)/python -m tests.simulator.measure --scale $(SCALE) --data-root "$(DATA)" --out "$(RESULTS)/simulated" \
		$(if $(PROFILE),--lines)

# Against the real torch-sparse and pyg-lib, which conda-forge has built for the oldest torch that we support.
# `make test` then finds this environment, and tests PyG's benchmark adapters in it. Both share Numba's cache.
test-sparse: $(LINKS)
	test -x build/pyg/bin/pytest || micromamba create -q -y -p "$(CURDIR)/build/pyg" -c conda-forge python=3.11 \
		'pytorch=2.7.1=cpu*' pyg-lib pytorch_sparse pytorch_geometric pytest hypothesis pip
	build/pyg/bin/python -m pip install -q "$$(grep ^numba constraints.txt)"
	PYTHONPATH="$(CURDIR)/$(LINKS)$${PYTHONPATH:+:$$PYTHONPATH}" build/pyg/bin/pytest -q \
		tests/sampler/test_sparse.py tests/sampler/test_against_pyg.py \
		tests/test_examples.py::test_link_prediction_on_cora_is_as_good_as_on_pygs_loader

# With the oldest release of everything that pyproject.toml allows, Triton included.
# pip's wheels would load the system's libstdc++, which may be too old for conda-forge's libraries.
test-floors: $(LINKS)
	test -x build/floors/bin/python || micromamba create -q -y -p "$(CURDIR)/build/floors" -c conda-forge python=3.11 \
		'pytorch=2.7.0=cpu*' pip
	sed -n 's/^ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > build/floors.txt
	build/floors/bin/python -m pip install -q -r build/floors.txt pytest-xdist hypothesis build 'setuptools>=77' lightning
	OMP_NUM_THREADS=1 PYTHONPATH="$(CURDIR)/$(LINKS)" NUMBA_CACHE_DIR="$(CURDIR)/build/floors/numba" \
		LD_LIBRARY_PATH="$(CURDIR)/build/floors/lib" build/floors/bin/pytest -q $(TWO_WORKERS) $(TESTS)

# The pages link to the README, the examples and the results, so the site holds those too.
docs: .venv/installed $(LINKS)
	mkdir -p build/manual
	ln -sf $(addprefix ../../,README.md CHANGELOG.md LICENSE docs examples results) build/manual/
	$(BIN)/mkdocs build --strict

lint: .venv/installed $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(LINKS) $(BIN)/mypy -p thanos_gnn -p tests.simulator

peers: .venv/installed $(if $(shell command -v micromamba),$(PEERS)/pyg $(PEERS)/dgl)
	@test -d "$(PEERS)" || echo "micromamba is not installed, so the peers will be listed as missing" >&2
	$(BIN)/thanos-gnn bench-sampling $(GRAPH) --peers "$(PEERS)" --out "$(RESULTS)/peers"

# The peers need older builds of torch. A failed attempt is removed, so that it cannot pass for an environment.
$(PEERS)/pyg:
	test -d "$@" || micromamba create -y -p "$(abspath $@)" -c conda-forge python=3.11 \
		'pytorch=2.7.1=cpu*' pyg-lib pytorch_sparse pytorch_geometric || { rm -rf "$@"; exit 1; }

$(PEERS)/dgl:
	test -d "$@" || { micromamba create -y -p "$(abspath $@)" -c conda-forge python=3.11 dgl=2.3.0 \
		&& "$@/bin/python" -m pip install --no-deps torchdata==0.8.0; } || { rm -rf "$@"; exit 1; }

# Uses $(PYTHON) as it is and downloads nothing. Each part can be run alone, and runs even if an earlier one failed.
gpu: gpu-present
	$(MAKE) --keep-going $(GPU_PARTS)

gpu-present: $(LINKS)
	@test "$(DEVICE)" = cpu || $(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("$(NO_GPU)")'

gpu-check: gpu-present
	$(HARNESS) check --device $(DEVICE)

gpu-test-kernels gpu-test-sampler gpu-test-models: gpu-test-%: gpu-present
	OMP_NUM_THREADS=2 $(LINKED) -m pytest -q -n auto --maxprocesses 8 tests/$*

gpu-test-harness: gpu-present
	$(LINKED) -m pytest -q $(addprefix tests/harness/test_,static_step.py capture.py bench_kernels.py on_gpu.py) \
		tests/test_examples.py tests/simulator/test_device.py

gpu-kernels: gpu-present
	$(HARNESS) bench-kernels $(GRAPH) --device $(DEVICE) --out "$(RESULTS)/gpu/kernels"

# A peer runs in its environment under $(PEERS) or, if there is none, in $(PYTHON). A missing one is listed as such.
gpu-peers: gpu-present
	$(HARNESS) bench-sampling $(GRAPH) --device $(DEVICE) --peers "$(PEERS)" \
		--parts paper-loader,common-loader,links,typed,temporal,sage-epoch --budget 50 --out "$(RESULTS)/gpu/peers"

gpu-efficiency: gpu-present
	$(HARNESS) bench $(GRAPH) --device $(DEVICE) --budget 20 --out "$(RESULTS)/gpu/efficiency"

gpu-scaling: gpu-present
	$(HARNESS) bench-scaling --scale $(SCALE) --data-root "$(DATA)" --device $(DEVICE) --out "$(RESULTS)/gpu/scaling"

# uv installs several times faster, but only pip's configuration may say which build of torch to take.
# A build that asks for its own Triton keeps it.
.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile --no-deps -c constraints.txt torch uv
	if grep -q '^Requires-Dist: .*triton' .venv/lib/*/site-packages/torch-*.dist-info/METADATA; \
		then grep -v ^triton constraints.txt; else cat constraints.txt; fi > .venv/constraints.txt
	UV_NATIVE_TLS=1 $(BIN)/uv pip install -q --python $(BIN)/python -c .venv/constraints.txt -e '.[dev]'
	touch $@

$(LINKS):
	mkdir -p $@/thanos_gnn
	for package in kernels sampler models harness; do ln -s ../../../$$package $@/thanos_gnn/; done
