#!/usr/bin/env bash
# Adds a part of the build to FOLDER, with every library of the environment at PREFIX that it loads, and their
# licences. `programs` comes first, and then runs from anywhere. `torch`, the add-on, only adds files to it.
# Usage: stage.sh PREFIX FOLDER programs|torch
set -euo pipefail
shopt -s nullglob

prefix=$(realpath "$1")
root=$(realpath -m "$2")
part=$3
cd "$(dirname "$0")/.."

libraries_of() { ldd "$@" | awk '$2 == "=>" { print $3 }' | sort -u; }

# RECORD is a package's file in conda-meta. Some packages bring their licence's text, and all have its name.
add_licence() {
  local record=$1 folder texts file
  folder=$root/share/licenses/$(basename "$record" .json)
  [ ! -d "$folder" ] || return 0
  mkdir -p "$folder"
  sed -n 's/^ *"license": "\(.*\)".*/\1/p' "$record" >"$folder/SPDX"
  texts=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")/info/licenses
  [ ! -d "$texts" ] || cp -rT "$texts" "$folder"
  sed -n 's/^ *"\(share\/licenses\/.*\)".*/\1/p' "$record" | while read -r file; do cp "$prefix/$file" "$folder"; done
}

add_library() {
  local real=$1 copy=$2 version
  if [[ $copy =~ libicudata\.so\.([0-9]+)$ ]]; then
    # These tables would be a third of the archive. Only libcurl's check of cookies' domains reads them, and Ballast
    # takes no cookies. ICU treats an empty table as absent.
    version=${BASH_REMATCH[1]}
    echo "extern const char icudt${version}_dat[4096] = {};" |
      "$prefix/bin/g++" -shared -nostdlib -s -xc++ - -Wl,-soname,"libicudata.so.$version" -o "$copy"
  elif [ "$part" = programs ]; then
    "$prefix/bin/$(uname -m)-conda-linux-gnu-strip" "$real" -o "$copy"
  else
    cp "$real" "$copy"
  fi
}

cmake --install build --component "$part" --prefix "$root" --strip >/dev/null
mkdir -p "$root/lib"
mapfile -t libraries < <(libraries_of build/bin/{ballastd,ballast})
if [ "$part" = programs ]; then
  built=(ballastd ballast)
  # These are compiled in.
  for record in "$prefix"/conda-meta/{cli11,libboost-headers,nlohmann_json}-*.json; do add_licence "$record"; done
  for shell in bash:bash-completion/completions/ballast zsh:zsh/site-functions/_ballast fish:fish/vendor_completions.d/ballast.fish; do
    build/bin/ballast completion "${shell%%:*}" | install -D -m 644 /dev/stdin "$root/share/${shell#*:}"
  done
else
  built=(libballast_torch.so)
  mapfile -t -O ${#libraries[@]} libraries < <(libraries_of build/bin/libballast_torch.so)
  # MKL opens its kernels for each kind of CPU by name, so no list of dependencies has them.
  libraries+=("$prefix"/lib/libmkl_{def,mc3,avx2,avx512,vml_def,vml_cmpt,vml_mc3,vml_avx2,vml_avx512}.so.*)
  # The CUDA build of LibTorch opens these by name. It asks cuDNN only for its version, which that one part has.
  by_name=("$prefix"/lib/lib{torch_cuda_linalg,caffe2_nvrtc}.s[o] "$prefix"/lib/lib{cudnn_graph.so.[0-9],nvrtc.so.[0-9][0-9]}
    "$prefix"/lib/libnvrtc-builtins.so.[0-9][0-9].[0-9])
  if [ ${#by_name[@]} -gt 0 ]; then
    libraries+=("${by_name[@]}")
    mapfile -t -O ${#libraries[@]} libraries < <(libraries_of "${by_name[@]}")
  fi
  install -D -m 644 LICENSE "$root/share/licenses/libballast_torch/LICENSE"
fi
for name in "${built[@]}"; do cmake -DPROGRAM="$root/bin/$name" -P cmake/relocate.cmake >/dev/null; done

declare -A names
for library in "${libraries[@]}"; do
  real=$(realpath -q "$library") || continue
  [[ $real == "$prefix"/* ]] || continue
  name=$(basename "$library")
  : "${names[$real]:=$name}"
  [ ! -e "$root/lib/$name" ] || continue
  if [ "${names[$real]}" = "$name" ]; then
    add_library "$real" "$root/lib/$name"
  else
    # Two copies of one library, such as OpenMP's under its two names, would both be loaded.
    ln -s "${names[$real]}" "$root/lib/$name"
  fi
done
copied=("${!names[@]}")
printf '"%s"\n' "${copied[@]#"$prefix"/}" | grep -lF --file=- -- "$prefix"/conda-meta/*.json |
  while read -r record; do add_licence "$record"; done
