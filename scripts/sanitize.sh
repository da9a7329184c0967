#!/usr/bin/env bash
# Runs pytest against the programs in build/sanitized, and fails if a test does or a sanitizer reports anything.
# Usage: sanitize.sh PYTEST_ARGUMENTS...
set -euo pipefail
cd "$(dirname "$0")/.."

reports=$PWD/build/sanitized/reports
rm -rf "$reports"
mkdir -p "$reports"
# The libraries are not instrumented, so the marks that their inline code leaves would be false alarms.
export ASAN_OPTIONS="log_path='$reports/asan':quarantine_size_mb=8:malloc_context_size=8:detect_leaks=0"
ASAN_OPTIONS+=":detect_container_overflow=0:allow_user_poisoning=0:allocator_may_return_null=1"
export UBSAN_OPTIONS="log_path='$reports/ubsan':print_stacktrace=1"

status=0
SANITIZED=1 python -m pytest -rfE --tb=line "$@" || status=$?
if [ -n "$(ls -A "$reports")" ]; then
  grep -rhE 'SUMMARY|runtime error' "$reports" | sort | uniq -c || true
  echo "sanitize: FAILED; see $reports"
  exit 1
fi
[ "$status" -eq 0 ] || exit "$status"
echo "sanitize: no reports"
