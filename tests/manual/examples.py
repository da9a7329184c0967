"""Runs the manual's commands and snippets as they are written: `make manual-test`.

Each page has a network namespace with nothing but loopback, so the default ports are its own, and nothing
that it runs can reach another daemon or a real hub.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.manual import pages, stand_ins
from tests.support.programs import BIN, ROOT

ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
ISOLATED += ['ip link set lo up; mount --bind ~/hosts /etc/hosts; exec "$@"', "sh"]
WITH_EXAMPLES = [page for page in pages.PAGES if any(block.runs for block in pages.blocks_of(page))]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return stand_ins.make(tmp_path_factory.mktemp("world"))


def follow(page, world, folder):
    """Returns the exit status, and all that was printed."""
    home = shutil.copytree(world / "home", folder / "home", symlinks=True)
    path = [ROOT / "tests/manual/bin", BIN, os.path.dirname(sys.executable), os.environ["PATH"]]
    variables = {
        "HOME": home,
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONPATH": f"{ROOT}{os.pathsep}{world / 'installed'}",
        "LANG": "C.UTF-8",
        "MANUAL_BIN": BIN,
        "MANUAL_DAEMON": folder,
    }
    with open(folder / "printed", "w") as printed:
        reader = subprocess.Popen(
            [*ISOLATED, sys.executable, "-uPm", "tests.manual.reader", page, world / "hub"],
            cwd=home / "work",
            env=variables | stand_ins.VARIABLES.get(page.name, {}),
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            start_new_session=True,
        )
    try:
        status = reader.wait(300)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(reader.pid, signal.SIGKILL)
    return status, (folder / "printed").read_text(errors="replace")


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=pages.name_of)
def test_the_examples_run(page, world, tmp_path):
    status, printed = follow(page, world, tmp_path)
    if status != 0:
        pytest.fail(printed[-3000:], pytrace=False)


@pytest.mark.parametrize(
    ("block", "verdict"),
    [
        ("sh\nballast show no-such-model | cat\ntrue", "failed"),
        ("sh\ncurl 127.0.0.1:8002/no-such-route", "failed"),
        ("sh\nballastd --no-such-flag &", "failed"),
        ("sh fails\nballast --version", "should have failed"),
        ("sh\nmake --version", "must say what it needs"),
        ("python\nno_such_name", "failed"),
    ],
)
def test_a_wrong_example_is_noticed(world, tmp_path, block, verdict):
    (tmp_path / "wrong.md").write_text(f"```{block}\n```\n")
    status, printed = follow(tmp_path / "wrong.md", world, tmp_path)
    assert status != 0
    assert printed.endswith(f"wrong.md:1 {verdict}\n")
