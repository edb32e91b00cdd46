PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
REAL_MODEL_INSTALLED := .venv/.real-model

.PHONY: install demo test lint format docs soak simulate-gate simulate-race bench real-model

install: $(INSTALLED)

$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) .
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(PIP_INSTALL) '.[dev,postgres]'
	touch $@

$(REAL_MODEL_INSTALLED): $(INSTALLED)
	$(PIP_INSTALL) '.[real-model]'
	touch $@

demo: $(RUNNABLE)
	$(BIN)/understudy demo

# The tests start hundreds of processes, and each would compile the source if caching is turned off.
# Left in their own order, the slow files on real sockets start first and leave no core idle at the end.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q evaluation gateway policies
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(INSTALLED)
	$(BIN)/python -m tests.support.reference

soak: $(INSTALLED)
	$(BIN)/python -m tests.bench.soak
	$(BIN)/python -m tests.bench.soak_fleet
	$(BIN)/python -m tests.bench.soak_crowd
	$(BIN)/python -m tests.bench.soak_crowd --postgres

simulate-gate: $(INSTALLED)
	$(BIN)/python -m tests.bench.simulate_gate

simulate-race: $(INSTALLED)
	$(BIN)/python -m tests.bench.simulate_race

bench: $(INSTALLED)
	$(BIN)/python -m tests.bench

real-model: $(REAL_MODEL_INSTALLED)
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -m tests.real_model
