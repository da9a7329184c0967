#!/usr/bin/env bash
# Serves about 1 GB of models in 384 MiB, and shows their answers and the memory that it took. The CUDA build's
# libraries need more than that, so with CUDA=1 each budget is 160 MiB above its measured floor.
set -euo pipefail
cd "$(dirname "$0")/.."

budget_mib=384
generators=(openai-community/gpt2 distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct)
encoder=sentence-transformers/all-MiniLM-L6-v2
random_models=${BALLAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ballast}/demo
ballast=build/bin/ballast

work=$(mktemp -d)
daemon=
finish() {
  [ -z "$daemon" ] || { kill "$daemon" && wait "$daemon"; } 2>/dev/null || true
  rm -rf "$work"
}
trap finish EXIT

heading() { printf '\n== %s\n' "$*"; }

# Links the model into $work/models: from the hub, else from its cache, else with random weights.
provide() {
  local name=${1#*/} folder
  folder=$($ballast pull "$1" --json | sed 's/.*"path":"\([^"]*\)".*/\1/') || folder=
  if [ -n "$folder" ]; then
    echo "$1 is ready"
  else
    folder=$random_models/$name
    echo "$1 cannot be downloaded: using RANDOM WEIGHTS of the same shapes, so its answers are nonsense"
    [ -f "$folder/config.json" ] || build/bin/ballast-synth "client/synth/shapes/$name.json" "$folder"
  fi
  ln -s "$folder" "$work/models/$name"
}

heading "Fetching the models"
mkdir "$work/models"
for repository in "${generators[@]}" "$encoder"; do provide "$repository"; done

# The least that the daemon says would do for a flag. Nothing if that flag does not apply.
floor_of() {
  { BALLAST_MEMORY=1 build/bin/ballastd --state-dir "$work/state" --listen 127.0.0.1:0 --http 127.0.0.1:0 "$1" 1 2>&1 || true; } |
    sed -n "s/.*use $1 \([0-9]*\)MiB.*/\1/p"
}
vram=()
if [ "${CUDA:-}" = 1 ]; then
  heading "Measuring the floors of the CUDA build"
  budget_mib=$(($(floor_of --memory) + 160))
  vram_mib=$(floor_of --vram)
  [ -z "$vram_mib" ] || vram=(--vram "$((vram_mib + 160))MiB")
fi

heading "ballastd --memory ${budget_mib}MiB${vram[*]:+ ${vram[*]}}, for $(du -Lcm --apparent-size "$work"/models/*/model.safetensors | tail -1 | cut -f1) MiB of weights"
: >"$work/log"
build/bin/ballastd --models "$work/models" --memory "${budget_mib}MiB" "${vram[@]}" --state-dir "$work/state" \
  --listen 127.0.0.1:0 --http 127.0.0.1:0 --log-level info --log-format text 2>"$work/log" &
daemon=$!
until grep -q ': ready$' "$work/log"; do
  kill -0 "$daemon" 2>/dev/null || { cat "$work/log" >&2; exit 1; }
  sleep 0.1
done
cat "$work/log"
BALLAST_SERVER=$(sed -n 's/.*gRPC on \([^ ]*\) .*/\1/p' "$work/log")
export BALLAST_SERVER

for prompt in "Ships carry ballast because" "The three largest planets are"; do
  for repository in "${generators[@]}"; do
    heading "${repository#*/}"
    printf '%s' "$prompt"
    $ballast generate "${repository#*/}" "$prompt" --max-tokens 32 --repetition-penalty 1.3 --stop $'\n'
  done
done

heading "${encoder#*/}"
$ballast embed "${encoder#*/}" "The server ran out of memory." "The process was killed for using too much RAM." \
  "A cat sleeps on the sofa." "The kitten is napping on the couch."

heading "ballast memory"
$ballast memory

peak_kib=$(awk '/^VmHWM/ { print $2 }' "/proc/$daemon/status")
heading "Peak resident size, from the kernel (VmHWM): $((peak_kib / 1024)) MiB. Budget: $budget_mib MiB."
[ "$peak_kib" -le $((budget_mib * 1024)) ]
