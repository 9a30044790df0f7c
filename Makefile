PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.runtime
	$(BIN)/stepwatch demo

test: .venv/.development
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[torch]'
	touch $@

.venv/.development: .venv/.runtime
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[torch,transformers,mlx,dev]'
	touch $@
