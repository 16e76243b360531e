PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo dist test test-slow test-quick test-gpu gpu-wheels lint lab lab-down

# Install hpcenv in .venv, build TensorFlow 2.0 for the CPU and prove that it trains.
demo: .venv/installed
	$(BIN)/hpcenv create tf2.0_cpu
	$(BIN)/hpcenv verify tf2.0_cpu

# One file that installs hpcenv with its own Python: dist/hpcenv-VERSION-ARCH.sh.
dist: .venv/installed
	$(BIN)/python -m tools.installer dist

# The tests. Those in tests/cluster install Slurm and the rest, and start a cluster of their own.
test: .venv/installed-dev
	$(BIN)/pytest -m 'not slow' -n 2 --dist loadfile

# Every GPU stack, TensorFlow release and benchmark model, the newest Slurm, and the long runs of faults.
test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-quick: .venv/installed-dev
	$(BIN)/pytest -m 'not cluster'

# The tests that need an NVIDIA GPU. They use the frameworks of $(PYTHON), or of the environment GPU_ENV, and no network.
test-gpu:
	$(PYTHON) -B -m tests.gpu run $(if $(GPU_ENV),--env '$(GPU_ENV)') $(if $(FIXTURES),--fixtures '$(FIXTURES)')

# hpcenv's dependencies, for `make test-gpu` on a machine with no network.
gpu-wheels:
	$(PYTHON) -B -m tests.gpu wheels

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/shellcheck hpcenv/node/*.sh tools/installer/*.sh .ci/run tests/standins/nvidia-smi

# A cluster and an image registry on loopback, for trying commands by hand.
lab: .venv/installed-dev
	$(BIN)/python -m tests.lab install
	$(BIN)/python -m tests.lab up
	$(BIN)/python -m tests.lab images

lab-down: .venv/installed-dev
	$(BIN)/python -m tests.lab down

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
