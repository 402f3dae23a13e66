PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint docs notebooks cuda lowest

demo: $(INSTALLED)
	$(BIN)/cocoiv demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/sphinx-build --fail-on-warning --quiet --conf-dir docs . build/docs

notebooks: $(INSTALLED)
	PYTHONWARNINGS=ignore $(BIN)/jupyter-execute --inplace experiments/*.ipynb

cuda: $(INSTALLED)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	$(BIN)/python -m pytest -m gpu --junitxml=experiments/runs/cuda_tests.xml
	$(BIN)/python -m experiments.speed --device cuda

# uv installs the oldest version of each dependency that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/python -m pip install uv
	build/lowest/bin/uv pip install --python build/lowest --resolution lowest-direct --editable ".[dev]"
	OMP_NUM_THREADS=1 build/lowest/bin/python -m pytest --numprocesses auto -m "not slow"

$(INSTALLED): pyproject.toml pyro_cocoiv/release.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
