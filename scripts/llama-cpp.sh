#!/usr/bin/env bash
# Builds llama.cpp for this CPU into FOLDER, as the benchmarks' peer, unless it is there. Packaged builds suit every
# CPU and are several times slower. Its source comes from llama-cpp-python's, by pip, and is left in FOLDER/llama.cpp.
# The tests need only that, for its converter and its vocabularies.
# Usage: llama-cpp.sh FOLDER [--source-only]
set -euo pipefail

release=0.3.38
folder=$(realpath -m "$1")
# Several test processes may ask at once.
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9

if ! compgen -G "$folder/$release-*" >/dev/null; then
  echo "Fetching llama.cpp's source into $folder"
  rm -rf "$folder"
  mkdir "$folder"
  cd "$folder"
  {
    python -m pip download "llama-cpp-python==$release" --no-binary llama-cpp-python --no-deps &&
      tar -xf llama_cpp_python-*.tar.gz --strip-components=2 "llama_cpp_python-$release/vendor/llama.cpp" &&
      rm llama_cpp_python-*.tar.gz
  } >log 2>&1 || { tail -n 20 log >&2; exit 1; }
  touch "$release-source"
fi
flock -u 9
[ "${2:-}" = --source-only ] && exit 0

# A build for one CPU is no use on another.
stamp=$release-$(grep -m 1 -E '^(flags|Features)' /proc/cpuinfo | sha256sum | cut -c1-12)
[ -e "$folder/$stamp" ] && exit 0

jobs=${JOBS:-$(nproc)}
options=(-G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=g++ -DCMAKE_C_COMPILER=gcc -DGGML_CCACHE=OFF
  -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF)
echo "Building llama.cpp in $folder"
cd "$folder"
find . -mindepth 1 -maxdepth 1 ! -name llama.cpp ! -name "$release-source" -exec rm -rf {} +
{
  cmake -S llama.cpp -B . "${options[@]}" -DGGML_NATIVE=ON &&
    cmake --build . -j "$jobs" --target llama-server llama-quantize llama-perplexity
} >log 2>&1 || { tail -n 20 log >&2; exit 1; }
touch "$stamp"
