PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# A file stays in one process, so that its tests can share a finished run. In their own order, the files that
# start Ray come early, and do not hold up the end.
SIDE_BY_SIDE := -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install serving-env demo test test-slow lint gpu-check

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev,onnx,mlflow]"
	touch $@

# What an ONNX export's requirements.txt installs, and nothing else. Slow tests predict and serve in these.
serving-env: $(VENV)/serving $(VENV)/serving-text

$(VENV)/serving: HAS_ENCODER := False
$(VENV)/serving-text: HAS_ENCODER := True
$(VENV)/serving $(VENV)/serving-text: install
	$(PYTHON) -m venv --clear $@
	$(BIN)/python -c "from ecoc_tune.tasks.export import requirements_text; print(requirements_text(has_encoder=$(HAS_ENCODER)))" > $@/requirements.txt
	$@/bin/python -m pip install --quiet -r $@/requirements.txt
	$@/bin/python -m pip install --quiet --no-deps .

demo: install
	$(BIN)/ecoc-tune search digits

test: install
	$(BIN)/python -m pytest $(SIDE_BY_SIDE)

test-slow: install
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m slow

gpu-check: install
	$(BIN)/python -c "import torch; torch.ones(1, device='cuda').add(1).item()"
	$(BIN)/python -m pytest tests/learners -k cuda --durations=0
	$(BIN)/python benchmarks/training_speed.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
