"""Runs every linter on the whole project, with warnings as errors.

clang-tidy is slow, so a file that passed is remembered by a hash of all that it was checked with.
"""

import argparse
import concurrent.futures
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ["core", "estimator", "server", "client", "tools", "tests", "examples"]


def sources(*suffixes: str) -> list[Path]:
    return sorted(
        path for folder in FOLDERS for suffix in suffixes for path in (ROOT / folder).rglob(f"*{suffix}")
    )


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, flush=True)
    return result.returncode == 0


def with_includes(path: Path, found: set[Path]) -> set[Path]:
    """The file and the project's own files that it is made of."""
    if path.exists() and path not in found:
        found.add(path)
        for name in re.findall(r'^#include ["<](\S+)[">]', path.read_text(), re.MULTILINE):
            proto = re.sub(r"(\.grpc)?\.pb\.h$", ".proto", name)
            with_includes(ROOT / name if proto == name else ROOT / "proto" / proto, found)
    return found


def is_layered() -> bool:
    """A folder of core includes only those before it in core/CMakeLists.txt, and no transport."""
    libraries = re.findall(r"^ballast_library\((\w+) (.*)", (ROOT / "core/CMakeLists.txt").read_text(), re.M)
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


@functools.cache
def system_includes(compiler: str) -> list[str]:
    """Gives clang the compiler's standard library. Its own intrinsics come before the compiler's."""
    report = subprocess.run(
        [compiler, "-xc++", "-E", "-v", "-"], input="", capture_output=True, text=True, check=True
    ).stderr
    folders = report.split("<...> search starts here:")[1].split("End of search list")[0].split()
    # The compiler's own limits.h would hide the C library's.
    folders.sort(key=lambda folder: (Path(folder) / "syslimits.h").exists())
    return [
        "-nostdlibinc",
        *(("-isystem" if "c++" in folder else "-idirafter") + folder for folder in folders),
    ]


def tidy(path: Path, command: str, cache: Path) -> bool:
    digest = hashlib.sha256((sys.prefix + command.replace(str(ROOT), "")).encode())
    for part in sorted(with_includes(path, {ROOT / ".clang-tidy"})):
        digest.update(part.read_bytes())
    record = cache / digest.hexdigest()
    if record.exists():
        return True
    extra = [*system_includes(shlex.split(command)[0]), "-Wno-unknown-warning-option", "-Wno-error"]
    if not passes("clang-tidy", "--quiet", "-p", "build", *(f"--extra-arg={flag}" for flag in extra), path):
        return False
    record.touch()
    return True


def tidy_all(jobs: int, cache: Path) -> bool:
    cache.mkdir(parents=True, exist_ok=True)
    database = json.loads((ROOT / "build/compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lambda path: tidy(path, commands[path], cache), sources(".cc"))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="reformat the files instead")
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
            tidy_all(arguments.jobs, arguments.cache),
        ]
    print("lint: clean" if all(results) else "lint: FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
