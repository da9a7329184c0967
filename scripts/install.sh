#!/usr/bin/env bash
# Installs PARTS of the build, as stage.sh names them, in DESTINATION/lib/ballast, and links the programs into
# DESTINATION/bin. The libraries keep a folder of their own, since in DESTINATION/lib other programs would load them.
# Usage: install.sh PREFIX DESTINATION PARTS...
set -euo pipefail

prefix=$1
destination=$(realpath -ms "$2")
shift 2
home=$destination/lib/ballast

if [ -e "$home" ] && [ ! -e "$home/bin/ballastd" ]; then
  echo "$home is not an install of Ballast, so it is left alone. Move it, or choose another PREFIX." >&2
  exit 1
fi
if ! mkdir -p "$destination"/{bin,lib} || ! work=$(mktemp -d "$home.XXXXXX"); then
  echo "$destination cannot be written. Choose another folder, as in: make install PREFIX=\$HOME/.local" >&2
  exit 1
fi
trap 'rm -rf "$work"' EXIT

# An earlier install stays whole until this one is. None of its files is written to, so a running daemon goes on.
for part in "$@"; do "$(dirname "$0")/stage.sh" "$prefix" "$work/new" "$part"; done
[ ! -e "$home" ] || mv "$home" "$work/old"
mv "$work/new" "$home"

for file in "$home"/bin/{ballast,ballastd} "$home"/share/{bash-completion,zsh,fish}/*/*; do
  link=$destination/${file#"$home"/}
  mkdir -p "$(dirname "$link")"
  ln -sfrT "$file" "$link"
done

echo "Installed ballast and ballastd in $destination/bin."
[ -e "$home/bin/libballast_torch.so" ] || echo "Exported programs and tuning need an add-on. For that, run this again with TORCH=1."
[[ :$PATH: == *:"$destination/bin":* ]] || echo "To put them on your PATH, run: export PATH=\"$destination/bin:\$PATH\""
