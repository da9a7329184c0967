#!/bin/sh
# Runs before the daemon: makes each key that is not there yet, and fetches the models that MODELS names.
set -eu

for kind in api admin grafana; do
  file=${KEYS:-/keys}/$kind/key
  [ -s "$file" ] && continue
  # Readable by the other containers' users. Each mounts only the volume of the key that it needs.
  od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$file.new"
  chmod 644 "$file.new"
  mv "$file.new" "$file"
done

for model in ${MODELS-}; do
  ballast pull "$model" || echo "$model could not be fetched; the daemon starts without it" >&2
done
