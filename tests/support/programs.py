"""Runs the project's own programs."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANITIZED = "SANITIZED" in os.environ  # See scripts/sanitize.sh.
BIN = ROOT / ("build/sanitized/bin" if SANITIZED else "build/bin")


def environment(**extra):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("BALLAST_")}
    # A daemon with no --models would serve this machine's own downloads.
    return inherited | {"HF_HUB_CACHE": "/proc/no-cache"} | extra


def run(program, *arguments, env=None, stdin=None):
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(**env or {}), input=stdin, timeout=900
    )
