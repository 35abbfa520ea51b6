# Each target first sets up .venv. To use another environment: make test VENV=path
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.torchguard-installed
OLDEST_MYPY := $(abspath $(VENV))/mypy-1.15
# Three workers keep two cores busy, as many tests wait.
# A file stays with one worker, so its fixtures run once. In the folders' order, short ones come last.
PARALLEL := -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-oldest-mypy test-frameworks matrix check-install gpu lint generate

demo: $(READY)
	$(BIN)/python examples/demo.py

# The tests start hundreds of interpreters, which may be set to write no bytecode themselves.
test: $(READY)
	$(BIN)/python -m compileall -q torchguard mypy_plugin
	$(BIN)/python -m pytest $(PARALLEL) --ignore tests/frameworks

# The engine's tests and the plugin's flag. The matrix runs all the rest under this mypy.
test-oldest-mypy: $(READY) $(OLDEST_MYPY)
	PYTHONPATH=$(OLDEST_MYPY) $(BIN)/mypy --version | grep '^mypy 1\.15\.'
	PYTHONPATH=$(OLDEST_MYPY) $(BIN)/python -m pytest $(PARALLEL) tests/analysis tests/mypy_plugin/test_flag.py \
		--deselect tests/analysis/test_rules.py::test_the_findings_are_the_same_with_torch

# Downloads three builds of torch; needs micromamba, mamba or conda. For its options: make matrix ARGS=--help
matrix: $(READY)
	$(BIN)/python -m tools.matrix $(ARGS)

check-install: $(READY)
	$(BIN)/python -m tools.check_install $(ARGS)

# This one sets nothing up: it uses the torch, wrapt and pytest of $(PYTHON).
gpu:
	$(PYTHON) -m tools.gpu_check $(ARGS)

# Downloads the frameworks, and distilbert/distilgpt2 from Hugging Face.
test-frameworks: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[dev,frameworks]"
	$(BIN)/python -m pytest tests/frameworks tests/guard/attribution/test_entry_points.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY)
	$(BIN)/python -m tools.generate

# Even an editable install copies the .pth file, so a change to it needs a new install.
$(READY): pyproject.toml $(wildcard mypy_plugin/*.pth torchguard/guard/boot/*.pth)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(OLDEST_MYPY): | $(READY)
	$(BIN)/python -m pip install --quiet --target $@ "mypy==1.15.*"
