# Each target does its own set-up. Environments, the compiler cache and the record of linted files are kept in
# CACHE, outside the clone, so that a fresh clone reuses them.

CACHE ?= $(or $(BALLAST_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ballast)
# A compiler takes up to 1.5 GiB.
JOBS ?= $(shell awk -v cores=$$(nproc) '/MemTotal/ { n = int($$2 / 1572864); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)

# An environment is named after its file's content, so a changed file gets a new one.
environment = $(CACHE)/envs/$(1)-$(shell grep -v '^\#' $(2) | sha256sum | cut -c1-12)
# CUDA=1 builds for NVIDIA GPUs. The solver is told of a driver, so that this works on a machine without one.
ifeq ($(CUDA),1)
BUILD_FILE := environment-cuda.yml
BUILD_ENV := $(call environment,cuda,$(BUILD_FILE))
export CONDA_OVERRIDE_CUDA := 13.0
else
BUILD_FILE := environment.yml
BUILD_ENV := $(call environment,build,$(BUILD_FILE))
endif
TEST_ENV := $(call environment,test,tests/environment.yml)
BENCH_ENV := $(call environment,bench,tests/bench/environment.yml)

export BALLAST_CACHE := $(CACHE)
export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
# Environments share one compiler, which finds their headers with no flag, so ccache could not tell them apart.
export CCACHE_NAMESPACE := $(notdir $(BUILD_ENV))

IN_BUILD_ENV := PATH="$(BUILD_ENV)/bin:$$PATH"
IN_TEST_ENV := PATH="$(TEST_ENV)/bin:$$PATH" PYTHONNOUSERSITE=1 PYTHONPATH=
BINUTILS := $(BUILD_ENV)/bin/$(shell uname -m)-conda-linux-gnu-
CONFIGURED := build/.configured-$(notdir $(BUILD_ENV))

.PHONY: build demo test lint format bench package gpu-kit gpu-check clean build-environment test-environment
.NOTPARALLEL:

build: $(CONFIGURED)
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS)

demo: build
	@scripts/demo.sh

test: build test-environment
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target unit_tests unit_tests_tsan ballastd-simulated
	build/bin/unit_tests --gtest_brief=1
	build/bin/unit_tests_tsan --gtest_brief=1
	$(IN_TEST_ENV) python -m pytest

lint: build test-environment
	$(IN_TEST_ENV) python scripts/lint.py --jobs $(JOBS) --cache "$(CACHE)/linted"

format: test-environment
	$(IN_TEST_ENV) python scripts/dashboards.py
	$(IN_TEST_ENV) python scripts/lint.py --format

bench: build test-environment
	@scripts/environment.sh tests/bench/environment.yml "$(BENCH_ENV)"
	@$(IN_BUILD_ENV) cmake --build build -j $(JOBS) --target kernel_bench
	build/bin/kernel_bench
	$(IN_TEST_ENV) python -m tests.bench.serving --ollama "$(BENCH_ENV)/bin/ollama" --work "$(CACHE)/bench"

package: build
	@$(IN_BUILD_ENV) scripts/package.sh "$(BUILD_ENV)" $(if $(filter 1,$(CUDA)),cuda,cpu)

gpu-kit: build-environment
	@scripts/gpu-kit.sh "$(BUILD_ENV)" build/gpu-kit

gpu-check:
	@JOBS=$(JOBS) scripts/gpu-check.sh --device $(or $(DEVICE),cuda:0)

clean:
	rm -rf build

build-environment:
	@scripts/environment.sh $(BUILD_FILE) "$(BUILD_ENV)"

test-environment:
	@scripts/environment.sh tests/environment.yml "$(TEST_ENV)"

$(CONFIGURED): | build-environment
	@rm -f build/.configured-*
	$(IN_BUILD_ENV) cmake -S . -B build -G Ninja --fresh --log-level=WARNING -DBALLAST_CUDA=$(if $(filter 1,$(CUDA)),ON,OFF) \
	  -DCMAKE_PREFIX_PATH="$(BUILD_ENV)" -DCMAKE_CXX_COMPILER="$(BUILD_ENV)/bin/g++" \
	  -DCMAKE_AR="$(BINUTILS)ar" -DCMAKE_RANLIB="$(BINUTILS)ranlib" -DCMAKE_STRIP="$(BINUTILS)strip" \
	  -DCMAKE_CXX_COMPILER_LAUNCHER="$(BUILD_ENV)/bin/ccache" -DCMAKE_EXE_LINKER_FLAGS="-fuse-ld=mold -Wl,--as-needed"
	@touch $@
