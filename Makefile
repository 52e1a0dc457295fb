# Each target sets up what it needs in .venv, given Python 3.11 or later and a C++20 compiler.
# ARGS goes to pytest or to the benchmark: make test ARGS="-k concat", make bench ARGS=narrow.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GPU := $(VENV)/gpu
GPU_EXTRA ?= cuda
WHEELS ?= build/wheels
SITE = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Installs the dependencies and these extras. Asking pip for '.[extra]' would build once more.
install-extras = $(BIN)/python -c 'import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
  print(*project["dependencies"], *(x for extra in sys.argv[1:] for x in project["optional-dependencies"][extra]), \
  sep="\n")' $1 < pyproject.toml > $@.txt && $(PIP) --requirement $@.txt

TORCH := torch==2.13.0 torchao==0.18.0
CONDA ?= $(firstword $(foreach name,micromamba conda,$(shell command -v $(name))))
CPU_NATIVE := primitives/engines/cpu/native
NATIVE := $(shell find memory/interop/native $(CPU_NATIVE) -type f ! -name '*.py*')
POOL := $(filter %/pool.cpp,$(NATIVE))
KERNELS := $(filter %/kernels.cpp,$(NATIVE))
STRICT := -std=c++20 -Wall -Werror -I$(CPU_NATIVE)
CXX_SOURCES = $(shell find memory primitives benchmarks tests -name '*.[ch]pp' -o -name '*.h')

.PHONY: demo test test-all test-clang test-races aarch64-check bench gpu-check gpu-wheels
.PHONY: package-check lint
.NOTPARALLEL:

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.with-test
	$(BIN)/python -m pytest $(ARGS)

# With every extra, which takes x86-64 Linux and 4 GB. Intel's runtime makes the CPU a SYCL device.
test-all: export OCL_ICD_FILENAMES ?= $(abspath $(VENV))/lib/libintelocl.so
test-all: export PRIMITIVES_TEST_REQUIRE ?= sycl,nvrtc
test-all: $(VENV)/.built $(VENV)/.with-test $(VENV)/.with-everything
	$(BIN)/python -m pytest $(ARGS)

# The kernels' tests on a build by Clang, which has an environment of its own.
test-clang:
	@$(MAKE) --no-print-directory VENV=$(VENV)/clang CXX=clang++ test \
	  ARGS="$(addprefix tests/cpu/test_,builder.py choices.py runtime_dims.py scheduling.py) $(ARGS)"
	grep 'COMPILER_ID ".*Clang"' $(VENV)/clang/build/CMakeFiles/*/CMakeCXXCompiler.cmake

# The pool under ThreadSanitizer, whose runtime fails to start where addresses vary too widely.
test-races:
	@mkdir -p build
	g++ $(STRICT) -Wextra -O1 -g1 -fsanitize=thread -pthread -I$(dir $(POOL)) \
	  tests/trust/pool_stress.cpp $(POOL) -o build/pool_stress
	$(shell setarch -R true 2>/dev/null && echo setarch -R) build/pool_stress

aarch64-check:
	aarch64-linux-gnu-g++ $(STRICT) -Og -DISA=portable -c $(KERNELS) -o /dev/null
	aarch64-linux-gnu-g++ $(STRICT) -O2 -c $(POOL) -o /dev/null

bench: export ONEDNN_PREFIX ?= $(VENV)/onednn
bench: $(VENV)/.built $(VENV)/.with-test $(VENV)/.with-pytorch $(if $(CONDA),$(VENV)/onednn)
	$(BIN)/python -m benchmarks $(ARGS)

# CONFORMANCE is the script that replays oneDNN's cases: by default CI's, if it is there.
gpu-check: CONFORMANCE ?= $(wildcard ../shared/conformance/check.py)
gpu-check: export PRIMITIVES_CONFORMANCE ?= $(CONFORMANCE)
gpu-check: export PRIMITIVES_TEST_REQUIRE ?= cuda,nvrtc
gpu-check:
	@$(if $(wildcard $(WHEELS)/*.whl),PIP_NO_INDEX=1 PIP_FIND_LINKS=$(abspath $(WHEELS))) \
	  $(MAKE) --no-print-directory VENV=$(GPU) VENV_OPTIONS=--without-pip \
	  $(GPU)/.borrowing $(GPU)/.for-$(GPU_EXTRA)
	$(GPU)/bin/python -m tests.devices.gpu_check $(ARGS) --parts $(PARTS)

# For a GPU machine with no network: all that gpu-check installs there, but for CUDA's packages.
# GPU_PYTHON is that machine's version, if it differs.
gpu-wheels: $(VENV)/.created
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --dest $(WHEELS) \
	  --only-binary=:all: $(GPU_PYTHON:%=--python-version=%) hypothesis pytest \
	  $$($(BIN)/python -c 'import sys, tomllib; file = tomllib.load(sys.stdin.buffer); \
	  print(*file["build-system"]["requires"], *file["project"]["dependencies"])' < pyproject.toml)

# The sdist, the wheel and an install from git, outside the checkout. It needs micromamba or conda.
package-check:
	.ci/package --all

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Set-up. An empty file records each step that has succeeded.

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Set PYTHON to 3.11 or later")'
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	@touch $@

# The GPU check sees PYTHON's packages: they spare it the network, and may hold PyTorch and CuPy.
# It takes pip from there too, since Debian's Python comes without ensurepip.
$(VENV)/.borrowing: $(VENV)/.created
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), site.getusersitepackages(), sep="\n")' \
	  > "$(SITE)/borrowed.pth"
	$(BIN)/python -m pip --version || $(BIN)/python -m ensurepip
	@touch $@

# cuda-pathfinder looks for NVRTC in site-packages alone, and not along sys.path, so a borrowed one
# needs a link. That is made last, lest pip write through it into PYTHON's packages.
$(VENV)/.for-%: pyproject.toml | $(VENV)/.built
	@[ ! -L "$(SITE)/nvidia" ] || rm "$(SITE)/nvidia"
	@$(call install-extras,$*) hypothesis pytest
	@while read -r folder; do \
	  [ -e "$(SITE)/nvidia" ] || ! ls "$$folder"/nvidia/*/lib/libnvrtc.so* 2>/dev/null || \
	  ln -s "$$folder/nvidia" "$(SITE)/nvidia"; done < "$(SITE)/borrowed.pth"
	@touch $@

# What pyproject.toml names for the build, and then CMake and Ninja if the machine lacks them.
$(VENV)/.build-tools: pyproject.toml $(VENV)/.created
	@$(PIP) $$($(BIN)/python -c 'import sys, tomllib; \
	  print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"])' < $<)
	@$(PIP) pip $$($(BIN)/python -c 'import scikit_build_core.build as backend; \
	  print(*backend.get_requires_for_build_editable())')
	@touch $@

# The build folder is kept, so that only what has changed compiles again.
$(VENV)/.built: CMakeLists.txt $(NATIVE) $(VENV)/.build-tools
	@echo "Compiling the extensions, which takes a minute or two the first time."
	SKBUILD_BUILD_DIR=$(VENV)/build $(PIP) --no-build-isolation --editable .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(VENV)/.built
	@$(call install-extras,$*)
	@touch $@

$(VENV)/.with-everything: pyproject.toml $(VENV)/.with-pytorch | $(VENV)/.built
	@$(call install-extras,cuda dask examples onnx sycl torch) \
	  distributed expecttest intel-opencl-rt pandas
	@touch $@

$(VENV)/.with-pytorch: $(VENV)/.created
	$(PIP) $(TORCH)
	@touch $@

# Without it the benchmark runs all the same, and says that oneDNN is left out.
$(VENV)/onednn: | $(VENV)/.created
	-$(CONDA) create --yes --quiet --prefix $(abspath $@) --override-channels -c conda-forge onednn=3.13
