"""Runs every linter on the whole project, with warnings as errors."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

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
    """A folder of core includes only those before it in core/CMakeLists.txt, and no transport."""
    libraries = re.findall(
        r"^ballast_library\((\w+) ([^)]*)", (ROOT / "core/CMakeLists.txt").read_text(), re.M
    )
    order = [name for name, _ in libraries]
    with_torch = {name for name, rest in libraries if "ballast_aten" in rest}
    faults = []
    for path in sources(".h", ".cc"):
        top, folder, *_ = path.relative_to(ROOT).parts
        if top in ("tests", "examples"):
            continue
        barred = [] if folder in with_torch else ["ATen/", "c10/", "torch/"]
        if top == "core":
            barred += [f"core/{later}/" for later in order[order.index(folder) + 1 :]]
            barred += ["server/", "client/", "estimator/", "grpc", "google/", "prometheus/", "ballast/"]
        names = re.findall(r'^#include ["<](\S+)[">]', path.read_text(), re.MULTILINE)
        faults += [f"{path}: it may not include {name}" for name in names if name.startswith(tuple(barred))]
    print(*faults, sep="\n", end="\n" if faults else "")
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="reformat the files instead")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=ROOT / "build/linted")
    arguments = parser.parse_args()
    if arguments.format:
        results = [passes("clang-format", "-i", *sources(".h", ".cc")), passes("ruff", "format")]
    else:
        results = [
            passes("clang-format", "--dry-run", "--Werror", *sources(".h", ".cc")),
            passes("ruff", "format", "--check"),
            passes("ruff", "check"),
            is_layered(),
            passes("mypy", "--cache-dir=build/mypy"),
            arguments.quick or tidy_all(sources(".cc"), arguments.jobs, arguments.cache),
        ]
    print("lint: clean" if all(results) else "lint: FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
