#!/usr/bin/env bash
# Checks a GPU with build/gpu-kit, and the PyTorch that $PYTHON imports. It builds nothing and needs no network.
# Arguments go to tests/gpu/check.py. Its log and results.json are left in build/gpu-check.
set -euo pipefail
cd "$(dirname "$0")/.."

kit=$PWD/build/gpu-kit
results=$PWD/build/gpu-check
[ -e "$kit/pytorch" ] || { echo "$kit is missing; run 'make gpu-kit' on any machine, and copy it here" >&2; exit 1; }
rm -rf "$results"
mkdir -p "$results"

null=()
if [[ " $* " == *" --device null "* ]]; then
  mkdir "$results/null"
  null=(NULL_CUDA="$results/null" LD_PRELOAD="$kit/null-cuda/libcuda.so.1" LD_LIBRARY_PATH="$kit/null-cuda")
fi
env "${null[@]}" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 USE_HUB_KERNELS=0 "${PYTHON:-python3}" -m tests.gpu.check \
  --kit "$kit" --results "$results/results.json" "$@" 2>&1 | tee "$results/check.log"
