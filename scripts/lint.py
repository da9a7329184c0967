"""Runs every linter on the whole project, with warnings as errors."""

import argparse
import subprocess
import sys
from pathlib import Path

from layers import faults_of
from tidy import tidy_all

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ["core", "server", "client", "tests", "examples"]


def sources(*suffixes: str) -> list[Path]:
    return sorted(
        path for folder in FOLDERS for suffix in suffixes for path in (ROOT / folder).rglob(f"*{suffix}")
    )


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, flush=True)
    return result.returncode == 0


def is_layered() -> bool:
    faults = list(faults_of(ROOT))
    for fault in faults:
        print(fault)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="reformat the files instead")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=ROOT / "build/linted")
    arguments = parser.parse_args()
    if arguments.format:
        results = [passes("clang-format", "-i", *sources(".h", ".cc", ".cu")), passes("ruff", "format")]
    else:
        results = [
            passes("clang-format", "--dry-run", "--Werror", *sources(".h", ".cc", ".cu")),
            passes("ruff", "format", "--check"),
            passes("ruff", "check"),
            is_layered(),
            passes("protoc", "-Iproto", "--pyi_out=client/python", "ballast/v1/ballast.proto"),
            passes("mypy", "--cache-dir=build/mypy"),
            arguments.quick or tidy_all(sources(".cc"), arguments.jobs, arguments.cache),
        ]
    print("lint: clean" if all(results) else "lint: FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
