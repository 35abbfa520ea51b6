# Each target first sets up .venv. To use another environment: make test VENV=path
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.torchguard-installed

.PHONY: demo test test-frameworks lint generate

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n 2 --ignore tests/frameworks

# Downloads the frameworks, and distilbert/distilgpt2 from Hugging Face.
test-frameworks: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[dev,frameworks]"
	$(BIN)/python -m pytest tests/frameworks tests/runtime/test_entry_points.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY)
	$(BIN)/python tools/generate.py

# Even an editable install copies the .pth file, so a change to it needs a new install.
$(READY): pyproject.toml $(wildcard mypy_plugin/*.pth torchguard/guard/boot/*.pth)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
