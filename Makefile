# Each target does its own set-up, given a C compiler and Python 3.11 or later. The GPU code is built if nvcc is found.
#
#   make demo [INPUT=file] [LABELS=file]   map scikit-learn's digits, or your own vectors
#   make wheel                             a manylinux wheel in dist/, for every GPU, with compilers that micromamba installs
#   make test                              the C and Python tests
#   make test-torch                        the tests of nearfield.torch and --embed on the CPU, with a torch that micromamba installs
#   make test-newest                       the tests of frameworks on the newest Python and JAX, likewise from micromamba
#   make test-examples                     the examples with scanpy and BERTopic, and the tests of .h5ad files
#   make test-gpu                          the GPU's share of them, with the Python and CMake at hand and no network
#   make test-large                        each algorithm on over 2^31 values, on a GPU with 80 GB, set up like test-gpu
#   make test-neon                         the C conformance suite on Arm's kernels, cross-compiled, under qemu
#   make test-page                         map.html in headless Chromium, which must be on PATH
#   make test-install                      a wheel, an sdist, pip from git and cmake --install, with and without nvcc
#   make test-oldest                       make wheel with GCC 8 and CUDA 12.0, and compile with Clang 8, all from micromamba
#   make test-macos                        cross-compile the C library for Apple silicon
#   make test-faults                       fail every allocation in turn, where make test fails every seventh
#   make sanitize                          the C tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   make fuzz [FUZZ=20]                    saved files with wrong contents, under the same
#   make sanitize-threads                  every kind of thread, and callers that share, under ThreadSanitizer
#   make sanitize-uploads                  the same for the threads that feed a GPU; needs nvcc, but no GPU
#   make sanitize-gpu                      every kernel under memcheck and racecheck, set up like test-gpu
#   make lint                              the include rules, clang-format, clang-tidy, ruff, mypy and deno
#   make record-release                    this version's interface and saved files, for later ones to be tested against

PYTHON ?= python3
BUILD ?= build
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
FUZZ ?= 20
SANITIZE_FLAGS ?=
CONFORMANCE_FLAGS ?= --quick
WHEEL_GPUS ?= all

VENV := $(CURDIR)/.venv
SUFFIX := $(if $(filter Darwin,$(shell uname)),dylib,so)
IN_VENV := PATH="$(VENV)/bin:$$PATH"
in_place = PYTHONPATH="$(CURDIR)/python" NEARFIELD_LIBRARY="$(abspath $1)/libnearfield.$(SUFFIX)"
IN_PLACE = $(call in_place,$(BUILD))
CTEST = ctest --parallel $(shell nproc) --output-on-failure --no-tests=error --test-dir
C_FILES = $(filter-out tests/release/%/nearfield.h,$(shell find include src tests examples bench -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))
FRAMEWORK_TESTS = $(addprefix tests/binding/,test_frameworks.py test_dlpack.py test_jax.py)
INSTALL = .venv/bin/uv pip install --quiet --python
CONDA = micromamba create --quiet --yes --no-pyc --channel conda-forge --prefix "$(abspath $(@D))"
UNOPTIMISED = -DCMAKE_C_FLAGS_RELEASE=-O0

# With ccache, builds that differ only in their folder compile each file once.
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_DEPEND ?= true
endif

.PHONY: demo test test-torch test-gpu test-neon test-page test-install sanitize fuzz sanitize-gpu lint clean
.PHONY: test-together test-alone test-examples test-faults test-newest sanitize-threads sanitize-uploads
.PHONY: wheel test-oldest test-macos record-release test-large library gpu-library sanitized-library
.NOTPARALLEL:
.SILENT: demo library

# The digits take less time to map than the library takes to optimise. Other input gets the GPU, where there is one.
ifdef INPUT
demo: DEMO_FLAGS = -DCMAKE_C_FLAGS_RELEASE="-O3 -DNDEBUG" -DNF_CUDA_ARCHITECTURES=80-virtual,native \
	-DNF_CUDA=$(shell nvidia-smi -L >/dev/null 2>&1 && echo ON || echo OFF)
demo: DEMO_INPUT = "$(INPUT)" $(if $(LABELS),--labels "$(LABELS)")
else
demo: DEMO_FLAGS = $(UNOPTIMISED) -DNF_CUDA=OFF
demo: DEMO_INPUT = $(BUILD)/digits/digits.npy --labels $(BUILD)/digits/labels.npy --device cpu
endif
demo: .venv/has-build
	$(IN_VENV) cmake -S . -B build-demo -G Ninja --log-level=WARNING $(DEMO_FLAGS) $(CMAKE_FLAGS)
	$(IN_VENV) cmake --build build-demo
	$(if $(INPUT),,$(IN_VENV) python examples/digits.py $(BUILD)/digits)
	$(IN_VENV) $(call in_place,build-demo) python -m nearfield map $(DEMO_INPUT) -o $(BUILD)/demo

# CUDA 12.9 is the last release that runs on the drivers of 12.0, and it knows Blackwell.
wheel: build-wheel/tools/ready .venv/has-build .venv/has-install .venv/has-wheel
	$(call manylinux,build-wheel,dist,-DNF_CUDA_ARCHITECTURES=$(WHEEL_GPUS))
build-wheel/tools/ready: TOOLS = gxx_impl_linux-64=12 cuda-version=12.9

# Optimising would take most of the time, and nvcc still assembles each instruction.
test-oldest: export CUDAFLAGS = -Xcicc=-O0 -Xptxas=-O0
test-oldest: build-oldest/tools/ready .venv/has-build .venv/has-install .venv/has-wheel
	$(call manylinux,build-oldest,build-oldest,-DNF_CUDA_ARCHITECTURES=75-real $(UNOPTIMISED) -DCMAKE_CUDA_FLAGS_RELEASE=-O0)
	$(IN_VENV) CC="$(CURDIR)/build-oldest/tools/bin/clang" cmake -S . -B build-oldest/clang -G Ninja -DNF_CUDA=OFF \
		$(UNOPTIMISED) $(CMAKE_FLAGS)
	$(IN_VENV) cmake --build build-oldest/clang --target nf_objects
build-oldest/tools/ready: TOOLS = gxx_impl_linux-64=8 cuda-version=12.0 clang=8

# These compilers link against glibc 2.28. The edit keeps them from writing their own folder into each library.
build-%/tools/ready:
	$(CONDA) $(TOOLS) sysroot_linux-64=2.28 cuda-nvcc-impl cuda-cudart-static
	sed -i 's/%{!static:-rpath [^}]*}//' $(@D)/lib/gcc/*/*/specs
	touch $@

# $(call manylinux,folder with tools,folder for the wheel,CMake's options) builds a wheel, and tests it as users get it.
define manylinux
rm -rf $1/plain $1/audited
tools="$(CURDIR)/$1/tools/bin"; gnu="$$tools/x86_64-conda-linux-gnu"; \
	$(IN_VENV) CC="$$gnu-gcc" CUDAHOSTCXX="$$gnu-g++" CUDACXX="$$tools/nvcc" CMAKE_ARGS="$3 $(CMAKE_FLAGS)" \
	python -m build --installer=uv --wheel --outdir=$1/plain --config-setting=build-dir=$1/objects
$(IN_VENV) auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir $1/audited $1/plain/*.whl
$(IN_VENV) NEARFIELD_WHEEL="$$(realpath $1/audited/*.whl)" python -m pytest -q --noconftest tests/install -k manylinux
mkdir -p $2 && mv -v $1/audited/*.whl $2
endef

test: test-together test-alone

test-together: library .venv/has-test
	$(IN_VENV) $(CTEST) $(BUILD)
	$(IN_VENV) $(IN_PLACE) python -m pytest -q -n auto $(PYTEST_FLAGS)

test-alone: library .venv/has-test
	$(IN_VENV) $(IN_PLACE) python -m pytest -q -m alone $(shell grep -rl --include='test_*.py' mark.alone tests)

test-faults: library
	$(BUILD)/faults cpu
	$(BUILD)/faults mock

test-torch: library build-torch/ready
	$(IN_PLACE) build-torch/bin/python -m pytest -q -m "not gpu" tests/torch tests/text tests/release/test_release_torch.py $(PYTEST_FLAGS)

# PyPI's torch brings gigabytes of CUDA with it.
build-torch/ready: | .venv/bin/uv
	$(CONDA) python=3.11 pytorch-cpu nomkl
	$(INSTALL) build-torch/bin/python hypothesis matplotlib pyarrow pytest scipy sentence-transformers torch-geometric
	touch $@

test-newest: library build-newest/ready
	$(IN_PLACE) build-newest/bin/python -c 'import jax, sys; print(sys.version, "with JAX", jax.__version__)'
	$(IN_PLACE) build-newest/bin/python -m pytest -q -m "not gpu" $(FRAMEWORK_TESTS) $(PYTEST_FLAGS)

# No version is named: JAX drops old Pythons, so only a new one meets its latest release.
build-newest/ready: | .venv/bin/uv
	$(CONDA) python
	$(INSTALL) build-newest/bin/python hypothesis jax pytest rich scikit-learn
	touch $@

test-examples: library build-examples/ready
	$(IN_PLACE) build-examples/bin/python -m pytest -q tests/examples $(PYTEST_FLAGS)

# anndata would hold .venv to an older pandas. BERTopic's requirements bring torch, which its example can do without.
build-examples/ready: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python build-examples
	$(INSTALL) build-examples/bin/python --requirement pyproject.toml --group examples
	$(INSTALL) build-examples/bin/python --no-deps bertopic
	touch $@

test-page: library .venv/has-page .venv/has-test
	$(IN_VENV) $(IN_PLACE) NEARFIELD_REQUIRE_BROWSER=1 python -m pytest -q tests/report/test_page.py $(PYTEST_FLAGS)

test-install: .venv/has-build .venv/has-install
	$(IN_VENV) CMAKE_ARGS="$(CMAKE_FLAGS)" python -m pytest -q --noconftest tests/install $(PYTEST_FLAGS)

test-gpu test-large sanitize-gpu gpu-library: BUILD = build-gpu
test-gpu test-large sanitize-gpu: export NEARFIELD_REQUIRE_GPU = 1

test-gpu: gpu-library
	$(CTEST) $(BUILD)
	$(IN_PLACE) $(PYTHON) -m pytest -q -m gpu -n auto --maxprocesses 8 $(PYTEST_FLAGS)
	$(IN_PLACE) $(PYTHON) -m pytest -q -m "gpu and alone"

test-large: gpu-library
	$(IN_PLACE) NEARFIELD_LARGE=31 $(PYTHON) -m pytest -v --durations=0 tests/runtime/test_large.py $(PYTEST_FLAGS)

test-neon: .venv/has-build
	$(IN_VENV) cmake -S . -B build-arm -G Ninja --toolchain tests/support/aarch64.cmake -DNF_TESTS=ON -DNF_CUDA=OFF $(CMAKE_FLAGS)
	$(IN_VENV) cmake --build build-arm --target conformance
	qemu-aarch64 -L /usr/aarch64-linux-gnu build-arm/conformance neon $(CONFORMANCE_FLAGS)

test-macos: .venv/has-build .venv/has-macos
	$(IN_VENV) cmake -S . -B build-macos -G Ninja --toolchain tests/support/macos.cmake $(UNOPTIMISED) $(CMAKE_FLAGS)
	$(IN_VENV) cmake --build build-macos

sanitize: sanitized-library
	$(IN_VENV) $(CTEST) build-sanitize

# Python is not linked with the sanitizer, which must be loaded first, and must find the C++ runtime there.
fuzz: BUILD = build-sanitize
fuzz: sanitized-library .venv/has-test
	$(IN_VENV) $(IN_PLACE) NEARFIELD_FUZZ=$(FUZZ) ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
		python -m pytest -q --capture=sys -m "not gpu" tests/io/test_fuzz_models.py $(PYTEST_FLAGS)

sanitize-threads sanitize-uploads: export TSAN_OPTIONS = halt_on_error=1
sanitize-uploads: THREADS_FLAGS = -O1 -g -fsanitize=thread -I../include -I../src -I../tests
sanitize-threads: .venv/has-build
	$(IN_VENV) cmake -S . -B build-threads -G Ninja -DNF_TESTS=ON -DNF_CUDA=OFF -DNF_SANITIZE=thread -DCMAKE_C_FLAGS_RELEASE=-O1
	$(IN_VENV) cmake --build build-threads --target faults_threads
	build-threads/faults_threads cpu
	build-threads/faults_threads mock

sanitize-uploads:
	mkdir -p build-threads
	cd build-threads && $(CC) -std=c17 -D_GNU_SOURCE $(THREADS_FLAGS) -c $(addprefix ../src/runtime/,call.c linux.c pool.c)
	cd build-threads && nvcc -x c++ -std=c++17 -Xcompiler "$(THREADS_FLAGS) -Werror" -c ../tests/cuda/uploads.cu
	cd build-threads && $(CXX) $(THREADS_FLAGS) -o uploads uploads.o call.o linux.o pool.o && ./uploads

sanitize-gpu: gpu-library
	$(PYTHON) tests/cuda/sanitize.py $(BUILD) $(SANITIZE_FLAGS)

# Huge pages take about a fifth off the static analyser's time.
lint: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1
lint: export DENO_NO_UPDATE_CHECK = 1
lint: .venv/has-build .venv/has-lint
	$(IN_VENV) python tests/lint/includes.py
	$(IN_VENV) ruff check
	$(IN_VENV) ruff format --check
	$(IN_VENV) mypy
	$(IN_VENV) deno lint --quiet
	$(IN_VENV) deno fmt --quiet --check
	$(IN_VENV) deno check --quiet python/nearfield/_report/assets/main.js
	@$(IN_VENV) clang-format --dry-run --Werror $(C_FILES)
	@! grep -nE '(^|[^[:alnum:]_%.-]|[^%]-)(0x[[:xdigit:]]+|[0-9][0-9.]*)[uU]?l' $(C_FILES) || { echo "Write the suffix l as L."; false; }
	$(IN_VENV) cmake -S . -B build-lint -G Ninja -DNF_TESTS=ON -DNF_CUDA=OFF
	sed -n 's/^ *"file": "\(.*\)".*/\1/p' build-lint/compile_commands.json | sort -u | \
		$(IN_VENV) xargs -d '\n' -n 4 -P $(shell nproc) clang-tidy --quiet -p build-lint

record-release: library .venv/has-test build-torch/ready
	$(IN_VENV) $(IN_PLACE) python tests/support/release_record.py
	$(IN_PLACE) build-torch/bin/python tests/support/release_record.py torch

library: .venv/has-build
	$(IN_VENV) cmake -S . -B $(BUILD) -G Ninja -DNF_TESTS=ON $(CMAKE_FLAGS)
	$(IN_VENV) cmake --build $(BUILD)

sanitized-library: .venv/has-build
	$(IN_VENV) cmake -S . -B build-sanitize -G Ninja -DNF_TESTS=ON -DNF_CUDA=OFF -DNF_SANITIZE=address,undefined \
		-DCMAKE_C_FLAGS_RELEASE=-O1
	$(IN_VENV) cmake --build build-sanitize

gpu-library:
	cmake -S . -B $(BUILD) -DNF_TESTS=ON -DCMAKE_CUDA_FLAGS=-lineinfo $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(shell nproc)

# The package's dependencies, and one of pyproject.toml's dependency groups.
.venv/has-%: pyproject.toml | .venv/bin/uv
	.venv/bin/python -c 'import tomllib; p = tomllib.load(open("$<", "rb")); \
		print(*p["project"]["dependencies"], *p["dependency-groups"]["$*"], sep="\n")' > $@.txt
	$(INSTALL) .venv/bin/python --requirement $@.txt
	mv $@.txt $@

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check uv

clean:
	rm -rf build $(addprefix build-,arm demo examples gpu lint logs macos newest oldest sanitize threads torch wheel) dist .venv
