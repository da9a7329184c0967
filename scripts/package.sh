#!/usr/bin/env bash
# Leaves two archives in build/dist: the programs, and the add-on with LibTorch, which unpacks over them. The folder
# beside the archives is the two together. PREFIX is the environment that they were built in.
# Usage: package.sh PREFIX cpu|cuda
set -euo pipefail
cd "$(dirname "$0")/.."

name=ballast-$(build/bin/ballast --version | cut -d' ' -f2)-linux-$(uname -m)-$2
root=build/dist/$name
rm -rf "$root" "$root.tar.gz" "$root-torch.tar.gz"

files() { (cd build/dist && find "$name" ! -type d | sort); }
# Archives the files that standard input lists.
archive() { tar -C build/dist --owner=0 --group=0 -I "gzip -$2" -cf "$1" --files-from -; }

scripts/stage.sh "$1" "$root" programs
small=$(files)
archive "$root.tar.gz" 6 <<<"$small"

scripts/stage.sh "$1" "$root" torch
files | comm -13 <(echo "$small") - | archive "$root-torch.tar.gz" 1
du -h "$root.tar.gz" "$root-torch.tar.gz"
