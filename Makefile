PYTHON ?= python3
# For V100 cards: make TORCH=torch==2.10.0 demo
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test test-gpu gpu lint bench

demo: .venv/installed
	$(BIN)/hpcml demo

# Many tests wait for Slurm or a timer, so three processes suit two cores.
test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile

test-gpu: .venv/installed
	$(BIN)/python -m pytest --gpu

# With little time on a card: make gpu PIECES=1, again and again
gpu: .venv/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[bench]'
	$(BIN)/python -m benchmarks.gpu $(PIECES)

lint: .venv/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[bench]'
	$(BIN)/python -m benchmarks

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable '.[test]'
	touch $@
