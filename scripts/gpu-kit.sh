#!/usr/bin/env bash
# Copies the libraries that core/ needs beside LibTorch out of the environment at PREFIX into FOLDER, with XGrammar's
# SOURCE, for a machine that has no network.
# Usage: gpu-kit.sh PREFIX SOURCE FOLDER
set -euo pipefail

kit=$(realpath -m "$3")
rm -rf "$kit"
mkdir -p "$kit/runtime"
cp -a "$2" "$kit/xgrammar"
cd "$1"
cp -a --parents include/{hwy,nlohmann,spdlog,fmt,yaml-cpp,pcre2.h,oniguruma.h,utf8proc.h,xxhash.h} \
  lib/lib{hwy,hwy_contrib,hwy_test,spdlog,fmt,yaml-cpp,pcre2-8,onig,utf8proc,xxhash}.* \
  lib/cmake/{hwy,spdlog,fmt,yaml-cpp} share/cmake/nlohmann_json "$kit"
cp -L lib/libstdc++.so.6 "$kit/runtime"
echo "$kit has $(du -sm "$kit" | cut -f1) MiB"
