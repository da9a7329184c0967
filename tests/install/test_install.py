"""The archives and `make install`, away from the checkout. `make install-test` runs these."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import adapters, models
from tests.support.daemon import ids_of, refused, text_of
from tests.support.exported import assert_case, export_case
from tests.support.programs import ROOT, run

pytestmark = pytest.mark.filterwarnings("ignore")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models.save(folder / "llama", models.llama(), tokenizer="byte_level")
    export_case(folder / "mlp", "mlp")
    return folder


@pytest.fixture
def place(tmp_path):
    yield tmp_path / "with a space"
    shutil.rmtree(tmp_path / "with a space")


def unpack(suffix, folder):
    version = run("ballast", "--version").stdout.split()[1]
    archive = ROOT / f"build/dist/ballast-{version}-linux-{platform.machine()}-cpu{suffix}.tar.gz"
    folder.mkdir(exist_ok=True)
    command = ["tar", "-xf", archive, "-C", folder, "--strip-components=1", "--keep-old-files"]
    subprocess.run(command, check=True)
    return archive


def install(prefix, *settings):
    subprocess.run(["make", "-C", ROOT, "install", f"PREFIX={prefix}", *settings], check=True)


def assert_self_contained(daemon, folder):
    maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    libraries = set(map(Path, re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)))
    outside = {library.name for library in libraries if not library.is_relative_to(folder)}
    assert len(outside) < len(libraries)
    assert all(re.match(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so", name) for name in outside), outside


def licensed(folder):
    return {re.sub(r"-\d.*", "", each.name) for each in (folder / "share/licenses").iterdir()}


def test_the_small_archive_fetches_and_serves_a_real_model(start, place):
    assert unpack("", place).stat().st_size < 30_000_000
    assert {"libgrpc", "libstdcxx", "llvm-openmp", "nlohmann_json", "xgrammar"} <= licensed(place)
    hub = {"HF_HUB_CACHE": str(place / "hub")}
    pulled = run(place / "bin/ballast", "pull", MODEL, env=hub)
    assert pulled.returncode == 0, pulled.stderr

    daemon = start(program=place / "bin/ballastd", env=hub)
    assert "Paris" in text_of(daemon.generate(MODEL, "The capital of France is", max_tokens=4, temperature=0))
    assert_self_contained(daemon, place)


def test_the_add_on_only_adds_files_and_then_programs_and_tuning_run(start, root, place):
    unpack("", place)
    without = start("--models", root, program=place / "bin/ballastd")
    with refused("FAILED_PRECONDITION", "add-on", "-torch.tar.gz"):
        assert_case(without, "mlp", "mlp")

    unpack("-torch", place)
    assert "libtorch" in licensed(place)
    daemon = start("--models", root, program=place / "bin/ballastd")
    assert_case(daemon, "mlp", "mlp")
    adapters.tune(daemon, "llama", [{"text": "Ships carry ballast."}] * 2, steps=2)
    assert_self_contained(daemon, place)


def test_an_install_is_replaced_under_a_running_daemon_and_keeps_its_add_on(start, root, place):
    install(place)
    assert os.listdir(place / "lib") == ["ballast"]
    first = start("--models", root, program=place / "bin/ballastd")
    assert_self_contained(first, place)
    with refused("FAILED_PRECONDITION", "make install TORCH=1"):
        assert_case(first, "mlp", "mlp")

    install(place, "TORCH=1")
    stale = place / "lib/ballast/lib/stale"
    stale.touch()
    install(place)
    assert not stale.exists()
    assert os.listdir(place / "lib") == ["ballast"]
    assert len(ids_of(first.generate("llama", [5], max_tokens=2, ignore_eos=True))) == 2

    daemon = start("--models", root, program=place / "bin/ballastd")
    assert_case(daemon, "mlp", "mlp")
    assert_self_contained(daemon, place)
