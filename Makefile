PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: install demo test test-slow lint gpu-check

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev,pretrained,onnx]"
	touch $@

demo: install
	$(BIN)/ecoc-tune search digits

test: install
	$(BIN)/python -m pytest

test-slow: install
	$(BIN)/python -m pytest -m slow

gpu-check: install
	$(BIN)/python -c "import torch; torch.ones(1, device='cuda').add(1).item()"
	$(BIN)/python -m pytest tests/training -k cuda --durations=0
	$(BIN)/python benchmarks/training_speed.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
