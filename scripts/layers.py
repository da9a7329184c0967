"""Checks that each folder depends only on those listed before it in its CMakeLists.txt."""

import re
from collections.abc import Iterator
from pathlib import Path

# The top folders, and the others that each may use.
TOPS = {"core": [], "server": ["core"], "client": ["core"]}
LIBTORCH = ("ATen/", "c10/", "torch/", "cuda", "nvml")
XGRAMMAR = ("xgrammar/", "dlpack/")
TRANSPORTS = ("grpc", "prometheus/", "boost/beast")
MESSAGES = ("google/", "ballast/")

INCLUDE = re.compile(r'^#\s*include ["<](\S+)[">]', re.MULTILINE)
FORWARD_DECLARATION = re.compile(r"^(?:class|struct) ([A-Z]\w*);", re.MULTILINE)
DEFINITION = re.compile(r"^(?:class|struct) (\w+)(?: final)?(?: : [^{;]*)? \{", re.MULTILINE)
METHOD = re.compile(r"^(?!\s|//|using |#)(?:[^(=\n]*[ *&])?(\w+)(?:::\w+)*::~?\w+\(", re.MULTILINE)


def folders_in_order(root: Path, top: str) -> list[str]:
    listed = re.findall(r"^\s*ballast_library\(([\w/.]+)", (root / top / "CMakeLists.txt").read_text(), re.M)
    return [str(Path(top, folder)) for folder in listed]


def barred_libraries(folder: str) -> tuple[str, ...]:
    """The beginnings of the outside headers that a folder may not include."""
    barred: tuple[str, ...] = () if folder.startswith("core/torch") else LIBTORCH
    if folder != "core/grammar/masks":
        barred += XGRAMMAR
    if folder.startswith("core/"):
        barred += TRANSPORTS if folder == "core/estimate/tables" else TRANSPORTS + MESSAGES
    return barred


def faults_of(root: Path) -> Iterator[str]:
    """Includes are not the only way to reach a later folder, so declarations and methods are checked too."""
    orders = {top: folders_in_order(root, top) for top in TOPS}
    orders["client"].append("client/synth")
    sources = {
        path.relative_to(root): path.read_text()
        for top in TOPS
        for path in sorted((root / top).rglob("*"))
        if path.suffix in (".h", ".cc", ".cu", ".inc")
    }
    homes: dict[str, set[str]] = {}
    for path, text in sources.items():
        for name in DEFINITION.findall(text):
            homes.setdefault(name, set()).add(str(path.parent))

    for path, text in sources.items():
        folder, order = str(path.parent), orders[path.parts[0]]
        if folder not in order:
            yield f"{path}: its folder is not in {path.parts[0]}/CMakeLists.txt"
            continue
        allowed = set(order[: order.index(folder) + 1])
        for top in TOPS[path.parts[0]]:
            allowed |= {used for used in orders[top] if not used.startswith("core/torch")}

        for name in INCLUDE.findall(text):
            if Path(name).parts[0] in (*TOPS, "tests", ".."):
                barred = str(Path(name).parent) not in allowed
            else:
                barred = name.startswith(barred_libraries(folder))
            if barred:
                yield f"{path}: it may not include {name}"
        for name in FORWARD_DECLARATION.findall(text):
            if not homes.get(name, set()) & allowed and not folder.startswith("core/torch"):
                yield f"{path}: it declares {name}, which no folder that it may use defines"
        for name in set(METHOD.findall(text)):
            if name in homes and folder not in homes[name]:
                yield f"{path}: it defines a method of {name}, which is declared in another folder"
