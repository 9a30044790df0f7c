PYTHON ?= python3
BIN := .venv/bin
PINS := constraints.txt src/stepwatch/github/workflows/pins.txt
INSTALL = $(BIN)/pip install --quiet $(PIP_FLAGS) $(PINS:%=--constraint %) --editable
PYTEST = $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo environment quick test lint figures device-test

demo: .venv/.runtime
	$(BIN)/stepwatch demo

environment: .venv/.development

quick: lint
	$(PYTEST) -m 'not slow' --durations 5

test: environment
	$(PYTEST) --durations 15

# Give it the machine to itself. `python -m tools.figures --help` lists what FLAGS can hold.
figures: environment .extra/hyperfine .extra/pytest-benchmark
	$(BIN)/python -m tools.figures $(FLAGS)

# With your own Python, since that is where a torch that suits your driver is.
device-test:
	$(PYTHON) -m tools.device_test

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.extra/hyperfine:
	micromamba create --yes --quiet --override-channels --channel conda-forge --prefix $(CURDIR)/$@ hyperfine=1.20

# Apart, since the tests run pytest without it.
.extra/pytest-benchmark: | environment
	$(BIN)/pip install --quiet --no-deps --target $@ pytest-benchmark py-cpuinfo2

.venv/.runtime: pyproject.toml $(PINS)
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[torch]'
	touch $@

.venv/.development: pyproject.toml $(PINS)
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[torch,transformers,mlx,dev]'
	touch .venv/.runtime $@
