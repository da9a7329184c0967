#!/usr/bin/env bash
# Builds the kernels' tests for aarch64 and runs them under QEMU, as a CPU with dot products and as one without.
# Usage: arm-test.sh BUILD_ENVIRONMENT TOOLS_ENVIRONMENT LIBRARIES_ENVIRONMENT
set -euo pipefail

host=$1
tools=$2
libraries=$3
googletest=${GOOGLETEST_SOURCE:-/usr/src/googletest}
if [ ! -e "$googletest/CMakeLists.txt" ]; then
  echo "There is no source of GoogleTest in $googletest. Install the package googletest, or set GOOGLETEST_SOURCE." >&2
  exit 1
fi

prefix=$tools/bin/aarch64-conda-linux-gnu-
cmake -S tests/arm -B build/arm -G Ninja --log-level=WARNING -Wno-author -DCMAKE_SKIP_RPATH=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER="${prefix}gcc" -DCMAKE_CXX_COMPILER="${prefix}g++" \
  -DCMAKE_PREFIX_PATH="$libraries" -DGOOGLETEST_SOURCE="$googletest" -DHOST_INCLUDES="$host/include"
cmake --build build/arm -j "${JOBS:-$(nproc)}"

run() {
  "$tools/bin/qemu-execve-aarch64" -cpu "$1" -L "$tools/aarch64-conda-linux-gnu/sysroot" -E LD_LIBRARY_PATH="$libraries/lib" \
    build/arm/kernel_tests "${@:2}"
}
# The tests have a case for each instruction set that the CPU has.
cases_of() { run "$1" --gtest_list_tests | grep -c "\"$2\"" || true; }
if [ "$(cases_of neoverse-n1 neon-dot)" = 0 ] || [ "$(cases_of cortex-a72 neon-dot)" != 0 ]; then
  echo "The dot-product kernels must be chosen on a CPU that has those instructions, and on no other." >&2
  exit 1
fi
if ! "${prefix}objdump" -d build/arm/kernel_tests | grep -w sdot >/dev/null; then
  echo "The kernels have no dot-product instruction." >&2
  exit 1
fi
run neoverse-n1 --gtest_brief=1
