"""`ballast top`, and the shell's completion."""

import json
import os
import pty
import re
import select
import subprocess
import termios

from tests.support import models
from tests.support.daemon import PATIENCE
from tests.support.programs import BIN, environment
from tests.support.simulated_gpus import GpuDaemon, small_slices


def test_layers_are_drawn_where_they_are(tmp_path):
    folder = models.save(tmp_path / "model", models.llama(num_hidden_layers=11))
    with GpuDaemon(state=tmp_path, gpus=[small_slices()]) as daemon:
        daemon.load("kept", folder)
        daemon.load("half", folder, offload=0.5)
        daemon.load("on-cpu", folder, device="cpu")
        daemon.load("unused", folder)
        for name in ["kept", "half", "on-cpu"]:
            daemon.generate(name, [5], max_tokens=3, ignore_eos=True)
        frame = daemon.cli("top", "--interval", "50ms").stdout
        report = json.loads(daemon.cli("top", "--json").stdout)

    rows = {line.split()[0]: line.split()[-1] for line in frame.splitlines() if line}
    assert (rows["kept"], rows["on-cpu"], rows["unused"]) == ("█" * 12, "▒" * 12, "·" * 12)
    assert set(rows["half"]) == {"█", "▒"}
    assert 5 <= rows["half"].count("█") <= 7
    assert report["memory"]["serving"] == {
        "requests": 3,
        "generated_tokens": 9,
        "queued": 0,
        "running": 0,
        "prompt_tokens": 3,
    }

    # The bar is the budget, and each purpose has its share of it.
    host = report["memory"]["devices"][0]
    bar = re.search(r"^cpu .*\n(.*)", frame, re.MULTILINE)[1]
    assert len(bar) == 100
    assert abs(bar.count("▒") - 100 * host["purposes"][0]["account"]["used_bytes"] / host["budget_bytes"]) < 2
    assert abs(bar.count("·") - 100 * (1 - host["total"]["used_bytes"] / host["budget_bytes"])) < 2


def test_on_a_terminal_it_fits_the_window_and_q_leaves_it_as_it_was(shared):
    shared.generate("llama", [5], max_tokens=1)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (9, 44))
    before = termios.tcgetattr(theirs)
    top = subprocess.Popen(
        [BIN / "ballast", "top", "--server", shared.address], stdin=theirs, stdout=theirs, env=environment()
    )
    shown = b""
    while b"\x1b[J" not in shown:
        assert select.select([ours], [], [], PATIENCE)[0]
        shown += os.read(ours, 1 << 16)
    os.write(ours, b"q")
    assert top.wait(PATIENCE) == 0
    assert os.read(ours, 1 << 16).endswith(b"\x1b[?1049l")
    assert termios.tcgetattr(theirs) == before
    lines = re.sub(r"\x1b\[[\d;?]*\w", "", shown.split(b"\x1b[J")[0].decode()).splitlines()
    assert len(lines) == 9
    assert max(map(len, lines)) == 43
    os.close(ours)
    os.close(theirs)


def test_bash_completes_commands_options_and_models(shared):
    def complete(*words):
        script = 'eval "$(ballast completion bash)"; COMP_WORDS=(ballast "$@"); COMP_CWORD=$#'
        script += '; _ballast; echo "${COMPREPLY[@]}"'
        settings = environment(PATH=f"{BIN}:/usr/bin:/bin", BALLAST_SERVER=shared.address)
        return subprocess.run(
            ["bash", "-c", script, "bash", *words], capture_output=True, text=True, env=settings
        ).stdout.split()

    assert complete("t") == ["tune", "trim", "top"]
    assert complete("comp") == ["completion"]
    assert complete("trim", "--a") == ["--aggressive"]
    assert complete("--json", "generate", "--max-tokens", "3", "mam") == ["mamba", "mamba2"]
    assert complete("generate", "mamba", "mam") == complete("generate", "--max-tokens", "") == []
