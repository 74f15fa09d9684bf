PYTHON ?= python3
SEEDS ?= 10000
SECONDS ?= 300
BIN := .venv/bin
# The tests start hundreds of processes, which should not each compile the package.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-system lint check-install benchmark reproduce wire scale faults crashes partitions outage soak fuzz check-networks

demo: .venv/core.stamp
	$(BIN)/streambn simulate alarm

test: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m "not system"

test-system: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m system

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/dev.stamp
	.ci/check-install

benchmark: .venv/dev.stamp
	$(BIN)/python -m benchmarks.fit_csv
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.credible_coverage
	$(BIN)/python -m benchmarks.structure speed
	$(BIN)/python -m benchmarks.structure likelihood
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.durability
	$(BIN)/python -m benchmarks.socket_queries
	$(BIN)/python -m benchmarks.http_queries
	$(BIN)/python -m benchmarks.backfill

reproduce: .venv/dev.stamp
	$(BIN)/python -m benchmarks.reproduce
	$(BIN)/python -m benchmarks.prediction_accuracy
	$(BIN)/python -m benchmarks.drift

wire: .venv/dev.stamp
	$(BIN)/python -m benchmarks.wire

scale: .venv/dev.stamp
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.history

faults: .venv/dev.stamp
	$(BIN)/python -m tests.faults --seeds $(SEEDS)
	$(BIN)/python -m tests.faults --seeds $(SEEDS) --migrations

crashes: .venv/dev.stamp
	$(BIN)/python -m tests.soak.crashes
	$(BIN)/python -m tests.soak.crashes --migrations --kills 40

partitions: .venv/dev.stamp
	$(BIN)/python -m tests.soak.crashes --namespaces

outage: .venv/dev.stamp
	$(BIN)/python -m tests.soak.outage

soak: .venv/dev.stamp
	$(BIN)/python -m tests.soak.long_run

fuzz: .venv/dev.stamp
	$(INSTALL) ".[fuzz]"
	$(BIN)/python -m tests.fuzzing.fuzz_messages -max_total_time=$(SECONDS)
	$(BIN)/python -m tests.fuzzing.fuzz_network_readers -max_total_time=$(SECONDS)

check-networks: .venv/dev.stamp
	$(BIN)/python -m tests.networks.check_pgmpy_networks
	$(BIN)/python -m tests.networks.check_network_limits

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	@touch $@ .venv/core.stamp
