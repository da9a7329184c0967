#!/usr/bin/env bash
# Builds what `make gpu-check` runs into build/gpu-kit, against the PyTorch in the virtual environment VENV. The kit has
# every other library that it needs from the environment at PREFIX, so it runs wherever that PyTorch is installed.
# Usage: gpu-kit.sh PREFIX VENV CMAKE_OPTIONS...
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$(realpath "$1")
read -r version torch < <("$2/bin/python" -c 'import torch; print(torch.__version__, torch.__path__[0])')
shift 2
# It is as deep as `build`, so the two share the compiler's cache.
work=build-gpu-kit
kit=build/gpu-kit

cmake -S . -B "$work" "$@" -DBALLAST_CORE_ONLY=ON -DBALLAST_CUDA=ON -DTORCH_INCLUDE_DIR="$torch/include" \
  -DTORCH_CPU_LIBRARY="$torch/lib/libtorch_cpu.so" -DTORCH_CUDA_LIBRARY="$torch/lib/libtorch_cuda.so" \
  -DC10_LIBRARY="$torch/lib/libc10.so" -DC10_CUDA_LIBRARY="$torch/lib/libc10_cuda.so"
cmake --build "$work" -j "${JOBS:-2}" --target engine_driver ballast-synth null_cuda

rm -rf "$kit"
mkdir -p "$kit/bin" "$kit/lib"
strip=$prefix/bin/$(uname -m)-conda-linux-gnu-strip
for name in engine_driver ballast-synth libballast_torch.so; do
  "$strip" "$work/bin/$name" -o "$kit/bin/$name"
  cmake -DPROGRAM="$kit/bin/$name" -P cmake/relocate.cmake >/dev/null
done
ldd "$work"/bin/{engine_driver,ballast-synth} | awk '$2 == "=>" { print $3 }' | sort -u | while read -r library; do
  [[ $(realpath "$library") != "$prefix"/* ]] || "$strip" "$library" -o "$kit/lib/$(basename "$library")"
done
cp -a "$work/null-cuda" "$kit"
"$strip" "$kit/null-cuda/libcuda.so.1"
echo "$version" >"$kit/pytorch"
echo "$kit has $(du -sm "$kit" | cut -f1) MiB, for PyTorch $version"
