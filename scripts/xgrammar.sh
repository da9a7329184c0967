#!/usr/bin/env bash
# Leaves the C++ source of XGrammar in FOLDER, unless it is there. conda-forge does not have the library, so it comes
# from the source release of the Python package, by pip. A machine without pip is lent one for as long as that takes.
# Usage: xgrammar.sh FOLDER
set -euo pipefail

release=0.2.9
sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

folder=$(realpath -m "$1")
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
[ -d "$folder" ] && exit 0

echo "Fetching XGrammar $release into $folder"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
python=python3
if ! "$python" -m pip --version >/dev/null 2>&1; then
  echo '{channels: [conda-forge, nodefaults], dependencies: [pip]}' >"$work/pip.yml"
  "$(dirname "$0")/environment.sh" "$work/pip.yml" "$work/pip"
  python=$work/pip/bin/python
fi
cd "$work"

# pip asks a release's build backend to describe it. The real one would be fetched, unpinned, with all that it needs.
# This one hands over the description that the release has, so nothing that was downloaded runs.
mkdir -p backend/scikit_build_core source
touch backend/scikit_build_core/__init__.py
cat >backend/scikit_build_core/build.py <<'PYTHON'
import os, shutil
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/xgrammar.dist-info")
    shutil.copy("PKG-INFO", f"{folder}/xgrammar.dist-info/METADATA")
    return "xgrammar.dist-info"
PYTHON
echo "xgrammar==$release --hash=sha256:$sha256" >requirements.txt
PYTHONPATH=$work/backend "$python" -m pip download --requirement requirements.txt --require-hashes --no-deps \
  --no-binary xgrammar --no-build-isolation >log 2>&1 || { tail -n 20 log >&2; exit 1; }

tar -xf "xgrammar-$release.tar.gz" -C source --strip-components=1 --no-same-owner \
  "xgrammar-$release"/{LICENSE,NOTICE,cpp,include,3rdparty/{picojson/picojson.h,dlpack/{LICENSE,include}}}
mv source "$folder"
