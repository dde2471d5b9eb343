PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: install serving-env demo test test-slow lint gpu-check

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev,onnx,mlflow]"
	touch $@

# What an ONNX export's requirements.txt installs, and nothing else. A slow test predicts and serves in it.
serving-env: install
	$(PYTHON) -m venv --clear $(VENV)/serving
	$(BIN)/python -c "from ecoc_tune.tasks.export import requirements_text; print(requirements_text(has_encoder=False))" > $(VENV)/serving/requirements.txt
	$(VENV)/serving/bin/python -m pip install --quiet -r $(VENV)/serving/requirements.txt
	$(VENV)/serving/bin/python -m pip install --quiet --no-deps .

demo: install
	$(BIN)/ecoc-tune search digits

test: install
	$(BIN)/python -m pytest

test-slow: install
	$(BIN)/python -m pytest -m slow

gpu-check: install
	$(BIN)/python -c "import torch; torch.ones(1, device='cuda').add(1).item()"
	$(BIN)/python -m pytest tests/learners -k cuda --durations=0
	$(BIN)/python benchmarks/training_speed.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
