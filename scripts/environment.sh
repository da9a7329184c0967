#!/usr/bin/env bash
# Creates the conda environment that FILE describes at PREFIX, unless it is already there.
# Usage: environment.sh FILE PREFIX
set -euo pipefail

file=$1
prefix=$2
cache=${BALLAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ballast}

[ -e "$prefix/.complete" ] && exit 0

fetch_micromamba() {
  local platform url
  case "$(uname -s)-$(uname -m)" in
    Linux-x86_64) platform=linux-64 ;;
    Linux-aarch64) platform=linux-aarch64 ;;
    *) echo "Ballast runs on Linux, on x86-64 or Arm; this is $(uname -sm)." >&2; return 1 ;;
  esac
  url=${BALLAST_MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/latest/download}
  url=$url/micromamba-$platform
  echo "Fetching micromamba from $url" >&2
  mkdir -p "$cache/bin"
  local part=$cache/bin/micromamba.part sum
  if command -v curl >/dev/null; then
    curl -fsSL --connect-timeout 20 -o "$part" "$url" && sum=$(curl -fsSL "$url.sha256") || return 1
  else
    wget -q -T 20 -O "$part" "$url" && sum=$(wget -q -T 20 -O - "$url.sha256") || return 1
  fi
  echo "${sum%% *}  $part" | sha256sum --check --quiet >&2 || return 1
  chmod +x "$part"
  mv "$part" "$cache/bin/micromamba"
}

tool=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$tool" ]; then
  tool=$cache/bin/micromamba
  if [ ! -x "$tool" ] && ! fetch_micromamba; then
    echo "Ballast takes its compiler and libraries from conda-forge, and could not fetch micromamba." >&2
    echo "Install micromamba, mamba or conda, put it on the PATH, and run this again." >&2
    exit 1
  fi
fi

echo "Creating the environment of $file in $prefix"
rm -rf "$prefix"  # what an interrupted run left
mkdir -p "$(dirname "$prefix")"
case $(basename "$tool") in
  micromamba)
    MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} "$tool" create --yes --prefix "$prefix" --file "$file" ;;
  *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --prefix "$prefix" --file "$file" ;;
esac
touch "$prefix/.complete"
