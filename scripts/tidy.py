"""Runs clang-tidy on all of the project's C++.

Nearly all of its time goes on parsing headers, so it checks the units that the compiler builds, a folder in
each. A unit that passed is remembered by a hash of all that it was checked with.
"""

import concurrent.futures
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# These checks pass over included files. A file that has what one looks for is also checked by itself.
MAIN_FILE_CHECKS = {
    "misc-unused-using-decls": r"^\s*using (?!namespace )[\w:]+;",
    "misc-unused-alias-decls": r"^\s*namespace \w+ =",
    "readability-redundant-preprocessor": r"(?s)^#\s*if.*^#\s*if",
    "readability-duplicate-include": r"(?s)^(#include \S+)\s.*^\1\s",
}


@dataclass(frozen=True)
class Unit:
    path: Path
    flags: tuple[str, ...]
    compiler: str
    checks: str = ""  # Empty for those of .clang-tidy.


@functools.cache
def includes_of(path: Path) -> list[Path]:
    """The project's own files that it names. A generated header stands for its .proto."""
    found = []
    for name in re.findall(r'^#include ["<](\S+)[">]', path.read_text(), re.MULTILINE):
        proto = re.sub(r"(\.grpc)?\.pb\.h$", ".proto", name)
        found.append(ROOT / name if proto == name else ROOT / "proto" / proto)
    return [each for each in found if each.is_file()]


def with_includes(path: Path, found: set[Path]) -> set[Path]:
    if path not in found:
        found.add(path)
        for each in includes_of(path):
            with_includes(each, found)
    return found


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


def units_of(sources: list[Path]) -> list[Unit]:
    """Fails if a source is in no unit of the build, since it would go unchecked."""
    unchecked = set(sources)
    units = []
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        members = [
            each for each in (includes_of(path) if path.suffix == ".cxx" else [path]) if each in unchecked
        ]
        if not members:
            continue
        unchecked -= set(members)
        compiler, *words = shlex.split(entry["command"])
        flags = tuple(words[: words.index("-o")])
        units.append(Unit(path, flags, compiler))
        for member in members if members != [path] else []:
            text = member.read_text()
            checks = [name for name, sign in MAIN_FILE_CHECKS.items() if re.search(sign, text, re.MULTILINE)]
            units += [Unit(member, flags, compiler, ",".join(["-*", *checks]))] if checks else []
    # Only the CUDA build has their headers.
    unchecked -= set((ROOT / "tests/cuda").glob("*.cc"))
    if unchecked:
        sys.exit(f"no target builds {', '.join(map(str, sorted(unchecked)))}")
    return units


def check(unit: Unit, cache: Path) -> bool:
    digest = hashlib.sha256((sys.prefix + unit.checks + " ".join(unit.flags).replace(str(ROOT), "")).encode())
    for part in sorted(with_includes(unit.path, {ROOT / ".clang-tidy"})):
        digest.update(part.read_bytes())
    record = cache / digest.hexdigest()
    if record.exists():
        return True
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--checks={unit.checks}"]
    flags = [*unit.flags, *system_includes(unit.compiler), "-Wno-unknown-warning-option", "-Wno-error"]
    result = subprocess.run(
        ["clang-tidy", *options, str(unit.path), "--", *flags],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode != 0:
        print(result.stdout, flush=True)
        return False
    record.touch()
    return True


def tidy_all(sources: list[Path], jobs: int, cache: Path) -> bool:
    cache.mkdir(parents=True, exist_ok=True)
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lambda unit: check(unit, cache), units_of(sources))))
