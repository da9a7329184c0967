#!/usr/bin/env bash
# Builds core/ alone against the PyTorch that $PYTHON imports, and checks it on a GPU. It needs no network: core/'s
# other libraries come from build/gpu-kit, which `make gpu-kit` fills on any machine, or else from the system.
# Arguments go to tests/gpu/check.py. The logs and results.json are left in build/gpu-check.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
build=build/gpu-check
kit=$PWD/build/gpu-kit
jobs=${JOBS:-$(nproc)}

found=$("$python" -c 'import torch; print("ON" if torch.version.cuda else "OFF", torch.__path__[0])') ||
  { echo "$python cannot import PyTorch; pip install torch transformers accelerate, or set PYTHON" >&2; exit 1; }
read -r cuda torch <<<"$found"

mkdir -p "$build"
scripts/xgrammar.sh "$kit/xgrammar"  # The kit has it, if there is one.
# The kit's libraries may want a newer libstdc++ than the compiler's; it has one for run time. Warnings are off, since
# the code is kept free of them only for the compiler of `make build`.
{
  cmake -S . -B "$build" -G Ninja -DBALLAST_CORE_ONLY=ON -DBALLAST_CUDA="$cuda" -DCMAKE_PREFIX_PATH="$torch;$kit" \
    -DXGRAMMAR_SOURCE="$kit/xgrammar" -DCMAKE_BUILD_RPATH="$kit/runtime" -DCMAKE_CXX_FLAGS=-w \
    -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined &&
    cmake --build "$build" -j "$jobs" --target engine_driver ballast-synth -- -k 0
} >"$build/build.log" 2>&1 || {
  grep -m 40 -A 2 -E '[Ee]rror[: ]|undefined reference' "$build/build.log" | cut -c 1-300 >&2 || true
  echo "The build failed; see $build/build.log" >&2
  exit 1
}
echo "built in $SECONDS s"

PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 "$python" -m tests.gpu.check --bin "$build/bin" --results "$build/results.json" "$@" 2>&1 |
  tee "$build/check.log"
