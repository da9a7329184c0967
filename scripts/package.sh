#!/usr/bin/env bash
# Puts the programs, and every library of the environment at PREFIX that they load, into a folder in build/dist, and
# archives that. It runs from anywhere that has glibc 2.28 or later.
# Usage: package.sh PREFIX cpu|cuda
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$(realpath "$1")
name=ballast-$(build/bin/ballast --version | cut -d' ' -f2)-linux-$(uname -m)-$2
root=build/dist/$name
rm -rf "$root" "$root.tar.gz"
cmake --install build --component programs --prefix "$root" --strip >/dev/null
for program in "$root"/bin/*; do cmake -DPROGRAM="$program" -P cmake/relocate.cmake >/dev/null; done
mkdir "$root/lib"

# MKL opens its kernels for each kind of CPU by name, so no list of dependencies has them.
shopt -s nullglob
declare -A copies
opened=("$prefix"/lib/libmkl_{def,mc3,avx2,avx512,vml_def,vml_cmpt,vml_mc3,vml_avx2,vml_avx512}.so.*)
{ ldd build/bin/{ballastd,ballast,libballast_torch.so} | awk '$2 == "=>" { print $3 }'; printf '%s\n' "${opened[@]}"; } | sort -u |
  while read -r library; do
    real=$(realpath -q "$library") || continue
    [[ $real == "$prefix"/* ]] || continue
    [ ! -e "$root/lib/$(basename "$library")" ] || continue
    # Two copies of one library, such as OpenMP's under its two names, would both be loaded.
    if [ -n "${copies[$real]:-}" ]; then
      ln -s "${copies[$real]}" "$root/lib/$(basename "$library")"
      continue
    fi
    copies[$real]=$(basename "$library")
    cp "$real" "$root/lib/${copies[$real]}"
    # Its licence goes with it.
    record=$(grep -lF "\"${real#"$prefix"/}\"" "$prefix"/conda-meta/*.json | head -1)
    licences=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")/info/licenses
    [ ! -d "$licences" ] || { mkdir -p "$root/share/licenses" && cp -rT "$licences" "$root/share/licenses/$(basename "$record" .json)"; }
  done

for shell in bash:bash-completion/completions/ballast zsh:zsh/site-functions/_ballast fish:fish/vendor_completions.d/ballast.fish; do
  build/bin/ballast completion "${shell%%:*}" | install -D -m 644 /dev/stdin "$root/share/${shell#*:}"
done

tar -C build/dist --owner=0 --group=0 -I "gzip -1" -cf "$root.tar.gz" "$name"
du -h "$root.tar.gz"
