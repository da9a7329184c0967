# Each target does its own set-up. Environments, the compiler cache and the record of linted files are kept in
# CACHE, outside the clone, so that a fresh clone reuses them.

CACHE ?= $(or $(BALLAST_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ballast)
# A compiler takes up to 1.5 GiB.
JOBS ?= $(shell awk -v cores=$$(nproc) '/MemTotal/ { n = int($$2 / 1572864); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
# A process of tests takes up to 4 GiB, with its daemons.
TEST_JOBS ?= $(shell awk -v cores=$$(nproc) '/MemTotal/ { n = int($$2 / 4194304); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
# The files that cover the most for their time.
QUICK_TESTS := $(addprefix tests/parity/test_,$(addsuffix .py,generators encoders adapters sampling chat_templates \
    tokenizer_settings model_settings)) \
  $(addprefix tests/e2e/test_,$(addsuffix .py,budget programs adapters access activation_cache openai parameters \
    encoder_inputs model_folders registry cli bad_models bad_requests protocols replies stored_state))

# The PyTorch from pip that `make gpu-check` will find on the machine with the GPU.
PYTORCH ?= 2.11.0
ifneq ($(filter cuda-test gpu-kit,$(MAKECMDGOALS)),)
CUDA := 1
endif

# Where `make install` puts the programs. TORCH=1 installs the add-on too, and an install that has it keeps it.
PREFIX ?= $(HOME)/.local
DESTINATION := $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
ifeq ($(CUDA),1)
TORCH ?= 1
else ifneq ($(filter install,$(MAKECMDGOALS)),)
TORCH ?= $(shell [ -e "$(DESTINATION)/lib/ballast/bin/libballast_torch.so" ] && echo 1)
endif

# An environment is named after its file's content, so a changed file gets a new one.
digest = $(shell grep -v '^\#' $(1) | sha256sum | cut -c1-12)
environment = $(CACHE)/envs/$(1)-$(call digest,$(2))
# CUDA=1 builds for NVIDIA GPUs. The solver is told of a driver, so that this works on a machine without one.
ifeq ($(CUDA),1)
BUILD_FILE := environment-cuda.yml
BUILD_ENV := $(call environment,cuda,$(BUILD_FILE))
export CONDA_OVERRIDE_CUDA := 13.0
else
BUILD_FILE := environment.yml
BUILD_ENV := $(call environment,build,$(BUILD_FILE))
endif
# `make demo` and `make install` need neither LibTorch nor the tests' libraries, so they take a light environment,
# unless the whole one is here already. It asks for LLVM's OpenMP, which in the whole one comes with LibTorch.
OTHER_GOALS := $(filter-out demo install,$(or $(MAKECMDGOALS),build))
LIGHT := $(if $(or $(OTHER_GOALS),$(filter 1,$(CUDA) $(TORCH)),$(wildcard $(BUILD_ENV)/.complete)),0,1)
LIGHT_PACKAGES := { grep -vE '^\#|libtorch|gtest|gmock' environment.yml; echo '  - _openmp_mutex=*=*_llvm'; }
ifeq ($(LIGHT),1)
BUILD_FILE := build/environment-light.yml
BUILD_ENV := $(CACHE)/envs/light-$(shell $(LIGHT_PACKAGES) | sha256sum | cut -c1-12)
endif
TEST_ENV := $(call environment,test,tests/environment.yml)
BENCH_ENV := $(call environment,bench,tests/bench/environment.yml)
FUZZ_ENV := $(call environment,fuzz,tests/fuzz/environment.yml)
ARM_ENV := $(call environment,arm,tests/arm/environment.yml)
ARM_LIBRARIES := $(call environment,arm-libraries,tests/arm/libraries.yml)
MANUAL_ENV := $(TEST_ENV)-manual-$(call digest,tests/manual/requirements.txt)
PYTORCH_ENV := $(CACHE)/envs/pytorch-$(PYTORCH)
XGRAMMAR := $(CACHE)/xgrammar-$(call digest,scripts/xgrammar.sh)

export BALLAST_CACHE := $(CACHE)
export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
# Environments share one compiler, which finds their headers with no flag, so ccache could not tell them apart.
export CCACHE_NAMESPACE := $(notdir $(BUILD_ENV))

IN_BUILD_ENV := PATH="$(BUILD_ENV)/bin:$$PATH"
# /tmp may be a tmpfs, where the daemon spills nothing.
IN_TEST_ENV := PATH="$(TEST_ENV)/bin:$$PATH" PYTHONNOUSERSITE=1 PYTHONPATH= TMPDIR="$${TMPDIR:-/var/tmp}"
# Processes of tests share the cores, so a compute thread that waits must not spin.
PYTEST_ON_ALL_CORES := KMP_BLOCKTIME=0 python -m pytest -n $(TEST_JOBS) --dist loadfile
BINUTILS := $(BUILD_ENV)/bin/$(shell uname -m)-conda-linux-gnu-
CONFIGURED := build/.configured-$(notdir $(BUILD_ENV))-$(notdir $(XGRAMMAR))
CMAKE_OPTIONS := -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(BUILD_ENV)" \
  -DCMAKE_AR="$(BINUTILS)ar" -DCMAKE_RANLIB="$(BINUTILS)ranlib" -DCMAKE_STRIP="$(BINUTILS)strip" \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$(BUILD_ENV)/bin/ccache" -DCMAKE_EXE_LINKER_FLAGS="-fuse-ld=mold -Wl,--as-needed" \
  -DCMAKE_SHARED_LINKER_FLAGS=-fuse-ld=mold -DXGRAMMAR_SOURCE="$(XGRAMMAR)"
# The last three let it link with libraries that GCC built without sanitizers.
SANITIZERS := -O1 -gline-tables-only -w -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all \
  -D_GLIBCXX_ASSERTIONS -DNDEBUG_SANITIZER -fclang-abi-compat=17 -fno-sanitize=vptr,function

.PHONY: build demo check test kernel-test gpu-kernel-test cuda-test arm-test manual-test install-test stress fuzz \
  sanitize lint format bench package install gpu-kit gpu-check clean quiet-build \
  build-environment test-environment sanitized-configuration
.NOTPARALLEL:

build: $(CONFIGURED)
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS)

demo: quiet-build
	@scripts/demo.sh

check: build test-environment
	$(IN_TEST_ENV) python scripts/lint.py --quick
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target unit_tests
	build/bin/unit_tests --gtest_brief=1
	$(IN_TEST_ENV) $(PYTEST_ON_ALL_CORES) $(QUICK_TESTS)

test: build test-environment
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target unit_tests unit_tests_tsan gpu_kernel_tests ballastd-simulated \
	  ballastd-tsan fuzz_parsers decode_blocks
	build/bin/unit_tests --gtest_brief=1
	build/bin/gpu_kernel_tests --gtest_brief=1
	seq 0 $$(($(TEST_JOBS) - 1)) | GTEST_TOTAL_SHARDS=$(TEST_JOBS) xargs -P 0 -I SHARD_NUMBER \
	  env GTEST_SHARD_INDEX=SHARD_NUMBER build/bin/unit_tests_tsan --gtest_brief=1
	$(IN_TEST_ENV) $(PYTEST_ON_ALL_CORES)

kernel-test: package test-environment
	$(IN_TEST_ENV) python -m pytest tests/kernel -rP -o faulthandler_timeout=0

gpu-kernel-test: build test-environment
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target ballastd-simulated
	$(IN_TEST_ENV) BALLAST_ALL_GPU_KERNELS=1 $(PYTEST_ON_ALL_CORES) \
	  $$(grep -rl --include='test_*.py' GpuDaemon tests/e2e tests/parity)

cuda-test: build test-environment
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target null_cuda
	@rm -rf build/cuda-test
	@for part in programs torch; do $(IN_BUILD_ENV) scripts/stage.sh "$(BUILD_ENV)" build/cuda-test $$part || exit; done
	$(IN_TEST_ENV) python -m pytest tests/cuda

arm-test: build-environment
	@scripts/environment.sh tests/arm/environment.yml "$(ARM_ENV)"
	@CONDA_SUBDIR=linux-aarch64 scripts/environment.sh tests/arm/libraries.yml "$(ARM_LIBRARIES)"
	@$(IN_BUILD_ENV) JOBS=$(JOBS) scripts/arm-test.sh "$(BUILD_ENV)" "$(ARM_ENV)" "$(ARM_LIBRARIES)"

manual-test: build $(MANUAL_ENV)/.complete
	$(IN_TEST_ENV) "$(MANUAL_ENV)/bin/python" -m pytest tests/manual/examples.py --show-capture=no -k "$(ONLY)"
install-test: package test-environment
	$(IN_TEST_ENV) python -m pytest tests/install -o faulthandler_timeout=0

stress: build test-environment
	$(IN_TEST_ENV) python -m pytest tests/stress --long -rP -o faulthandler_timeout=0

fuzz: test-environment sanitized-configuration
	@$(IN_BUILD_ENV) cmake --build build/sanitized -j $(JOBS) --target fuzz_parsers
	$(IN_TEST_ENV) python -m tests.fuzz --fuzzer build/sanitized/bin/fuzz_parsers --work "$(CACHE)/fuzz" --jobs $(JOBS) \
	  --seconds $(or $(SECONDS),600) $(ONLY)

sanitize: build test-environment sanitized-configuration
	@$(IN_BUILD_ENV) cmake --build build/sanitized -j $(JOBS) --target all ballastd-simulated
	$(IN_TEST_ENV) scripts/sanitize.sh $(or $(ONLY),tests/e2e)

lint: build test-environment
	$(IN_TEST_ENV) python scripts/lint.py --jobs $(JOBS) --cache "$(CACHE)/linted"

format: test-environment
	$(IN_TEST_ENV) python scripts/dashboards.py
	$(IN_TEST_ENV) python scripts/lint.py --format

bench: build test-environment
	@$(if $(filter all bf16 int8 int4 turns,$(or $(ONLY),all)),scripts/environment.sh tests/bench/environment.yml "$(BENCH_ENV)")
	@PATH="$(BUILD_ENV)/bin:$(TEST_ENV)/bin:$$PATH" JOBS=$(JOBS) scripts/llama-cpp.sh "$(CACHE)/llama-cpp"
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target bandwidth_bench sampler_bench tokenizer_bench
	$(IN_TEST_ENV) python -m tests.bench --ollama "$(BENCH_ENV)/bin/ollama" --llama-cpp "$(CACHE)/llama-cpp" \
	  --work "$(CACHE)/bench" $(if $(PUBLISH),--publish) $(ONLY)

package: build
	@$(IN_BUILD_ENV) scripts/package.sh "$(BUILD_ENV)" $(if $(filter 1,$(CUDA)),cuda,cpu)

install: quiet-build
	@$(IN_BUILD_ENV) scripts/install.sh "$(BUILD_ENV)" "$(DESTINATION)" programs $(if $(filter 1,$(TORCH)),torch)

gpu-kit: build-environment $(PYTORCH_ENV)/.complete
	@$(IN_BUILD_ENV) JOBS=$(JOBS) scripts/gpu-kit.sh "$(BUILD_ENV)" "$(PYTORCH_ENV)" $(CMAKE_OPTIONS) \
	  -DCMAKE_CXX_COMPILER="$(BUILD_ENV)/bin/g++"

gpu-check:
	@PYTHON="$(or $(PYTHON),$(wildcard $(PYTORCH_ENV)/bin/python))" scripts/gpu-check.sh --device $(or $(DEVICE),cuda:0) \
	  $(if $(ONLY),--only $(ONLY))

clean:
	rm -rf build build-gpu-kit

quiet-build:
	@scripts/progress.sh "Setting up the compiler and libraries" build/setup.log $(MAKE) build-environment LIGHT=$(LIGHT)
	@scripts/progress.sh "Building" build/build.log $(MAKE) build LIGHT=$(LIGHT)

build/environment-light.yml: environment.yml Makefile
	@mkdir -p build
	@$(LIGHT_PACKAGES) >$@

build-environment: $(BUILD_FILE)
	@scripts/environment.sh $(BUILD_FILE) "$(BUILD_ENV)"
	@scripts/xgrammar.sh "$(XGRAMMAR)"

test-environment:
	@scripts/environment.sh tests/environment.yml "$(TEST_ENV)"

$(MANUAL_ENV)/.complete: | test-environment
	$(IN_TEST_ENV) python -m venv --clear --system-site-packages "$(MANUAL_ENV)"
	$(IN_TEST_ENV) "$(MANUAL_ENV)/bin/python" -m pip install --quiet -r tests/manual/requirements.txt
	@touch $@

$(PYTORCH_ENV)/.complete: | test-environment
	$(IN_TEST_ENV) python -m venv --clear "$(PYTORCH_ENV)"
	$(IN_TEST_ENV) "$(PYTORCH_ENV)/bin/python" -m pip install --quiet torch==$(PYTORCH) transformers accelerate
	@touch $@

sanitized-configuration: build-environment
	@scripts/environment.sh tests/fuzz/environment.yml "$(FUZZ_ENV)"
	@$(IN_BUILD_ENV) cmake -S . -B build/sanitized $(CMAKE_OPTIONS) -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_COMPILER="$(FUZZ_ENV)/bin/clang++" -DCMAKE_CXX_FLAGS="$(SANITIZERS)"

$(CONFIGURED): | build-environment
	@rm -f build/.configured-*
	$(IN_BUILD_ENV) cmake -S . -B build --fresh $(CMAKE_OPTIONS) -DBALLAST_CUDA=$(if $(filter 1,$(CUDA)),ON,OFF) \
	  $(if $(filter 1,$(LIGHT)),-DBALLAST_TORCH=OFF -DBALLAST_QUICK_BUILD=ON) -DCMAKE_CXX_COMPILER="$(BUILD_ENV)/bin/g++"
	@touch $@
