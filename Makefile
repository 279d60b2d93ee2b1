PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test test-slow lint docs

serve: $(VENV)/.installed
	$(BIN)/graphkiln serve $(ARGS)

test: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow --dist loadfile $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,torch]'
	touch $@
