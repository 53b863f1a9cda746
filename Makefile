# Each target sets up what it needs in a virtual environment of its own.

PYTHON ?= python3
BIN := .venv/bin
DEMO_BIN := .venv-demo/bin

# The CUDA extra that suits the installed driver, if there is one.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(CUDA_MAJOR),$(if $(filter 12,$(CUDA_MAJOR)),cu12,cu13))
# The tests compile kernels with NVRTC even without a GPU. Its packages do not exist for macOS.
# They use CUDA 13 whatever the driver, as the pinned torch does.
TEST_EXTRA := $(if $(filter Linux,$(shell uname -s)),cu13)
with_extra = ".$(if $(1),[$(1)])"

BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find src -name __pycache__ -prune -o -print)
CPP_FILES := $(shell find src tests examples -name '*.[ch]pp' -o -name '*.cuh' -o -name '*.cu')
CYTHON_FILES := $(shell find src -name '*.pyx' -o -name '*.pxd')

.PHONY: demo test test-neon docs lint format check-package clean

demo: .venv-demo/.restride
	$(DEMO_BIN)/python examples/demo.py

test: lint docs
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# Needs Debian's g++-aarch64-linux-gnu and qemu-user, or the like.
test-neon: .venv/.restride
	$(BIN)/python -m pytest tests/neon/check_neon.py $(PYTEST_FLAGS)

docs: .venv/.restride
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site

lint: .venv/.restride
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON_FILES)
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/mypy

format: .venv/.tools
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP_FILES)

check-package:
	$(PYTHON) tools/check_package.py

clean:
	rm -rf .venv .venv-demo build dist

.venv/.pip .venv-demo/.pip:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	touch $@

.venv/.tools: .venv/.pip pyproject.toml
	$(BIN)/python -m pip install --quiet --group build --group docs --group lint --group test \
		$(if $(filter cu13,$(GPU_EXTRA)),cupy-cuda13x)
	touch $@

# Without build isolation, only what has changed is compiled again.
.venv/.restride: .venv/.tools $(BUILD_INPUTS)
	$(BIN)/python -m pip install --quiet --no-build-isolation \
		--config-settings=build-dir=build/test $(call with_extra,$(TEST_EXTRA))
	touch $@

.venv-demo/.restride: .venv-demo/.pip $(BUILD_INPUTS)
	@echo "Building restride, which takes a minute or two..."
	$(DEMO_BIN)/python -m pip install --quiet --group demo $(call with_extra,$(GPU_EXTRA))
	touch $@
