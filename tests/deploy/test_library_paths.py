"""The programs load libraries from where they were built or packaged, and never from the current folder."""

import re
import shutil
import subprocess

import pytest

from tests.deploy.tools import output_of
from tests.support.programs import BIN, ROOT, environment

TORCH_LIBRARY = "libballast_torch.so"
PROGRAMS = ["ballast", "ballastd", "ballast-synth", TORCH_LIBRARY]
PACKAGED = ["ballast", "ballastd"]


def cmake(*arguments):
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    return output_of(re.search(r"^CMAKE_COMMAND:\w+=(.*)$", cache, re.MULTILINE)[1], *arguments)


def search_path_of(program):
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    readelf = re.search(r"^CMAKE_STRIP:\w+=(.*)strip$", cache, re.MULTILINE)[1] + "readelf"
    (path,) = re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", output_of(readelf, "--dynamic", program))
    return path.split(":")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_built_program_searches_only_absolute_folders(name):
    assert [entry for entry in search_path_of(BIN / name) if not entry.startswith("/")] == []


@pytest.mark.parametrize("name", PACKAGED)
def test_a_library_in_the_current_folder_is_not_loaded(name, tmp_path):
    for library in ["libstdc++.so.6", "libc.so.6", "libm.so.6"]:
        (tmp_path / library).touch()
    result = subprocess.run(
        [BIN / name, "--version"], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert re.fullmatch(rf"{name} \d+\.\d+\.\d+\n", result.stdout), result.stderr


def test_a_packaged_program_searches_only_its_package(tmp_path):
    for component in ["programs", "torch"]:
        assert not (tmp_path / "bin" / TORCH_LIBRARY).exists()
        cmake("--install", ROOT / "build", "--component", component, "--prefix", tmp_path, "--strip")
    for name in [*PACKAGED, TORCH_LIBRARY]:
        program = tmp_path / "bin" / name
        builders = [entry for entry in search_path_of(program) if entry.startswith("/")]
        assert builders
        cmake(f"-DPROGRAM={program}", "-P", ROOT / "cmake/relocate.cmake")
        assert search_path_of(program) == ["$ORIGIN/../lib"]
    shutil.rmtree(tmp_path / "bin")
