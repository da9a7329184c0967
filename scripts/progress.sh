#!/usr/bin/env bash
# Runs COMMAND with its output in LOG, and shows how far it has got: in one line on a terminal, and otherwise in a
# line for each tenth of Ninja's steps. If it fails, the end of the log is shown.
# Usage: progress.sh TITLE LOG COMMAND...
set -uo pipefail

title=$1
log=$2
shift 2

show_progress() {
  local line status percent=0 shown=0 steps=
  [ -t 1 ] || echo "$title..."
  while :; do
    [ ! -t 1 ] || printf '\r\e[K%s... %s%d:%02d' "$title" "$steps" $((SECONDS / 60)) $((SECONDS % 60))
    read -r -t 1 line
    status=$?
    # A status above 128 is a second with no output, and anything else is the end.
    [ "$status" = 0 ] || [ "$status" -gt 128 ] || break
    # Ninja counts its check for new files apart, as a build of two or three steps.
    [[ $line =~ ^\[([0-9]+)/([0-9]{2,})\] ]] || continue
    steps="step ${BASH_REMATCH[1]} of ${BASH_REMATCH[2]}, "
    percent=$((100 * BASH_REMATCH[1] / BASH_REMATCH[2]))
    if [ ! -t 1 ] && [ $((percent / 10)) -gt $((shown / 10)) ]; then
      shown=$percent
      echo "  $percent%"
    fi
  done
  [ ! -t 1 ] || printf '\r\e[K'
}

mkdir -p "$(dirname "$log")"
if NINJA_STATUS='[%f/%t] ' "$@" 2>&1 | tee "$log" | show_progress; then
  printf '%s took %d:%02d\n' "$title" $((SECONDS / 60)) $((SECONDS % 60))
else
  tail -n 30 "$log" >&2
  echo "$title failed. Those are the last lines of $log." >&2
  exit 1
fi
