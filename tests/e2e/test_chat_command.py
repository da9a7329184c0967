import json
import os
import pty
import select
import shutil
import subprocess
import termios

from tests.support import chat
from tests.support.daemon import PATIENCE, eventually
from tests.support.programs import BIN, environment


def test_each_line_of_a_pipe_is_a_turn_that_remembers_the_others(shared, serve, tmp_path):
    name = serve(chat.reciting(tmp_path, ["<think>hm</think>", "Aye"]))
    assert shared.cli("chat", name, stdin="one\ntwo\\\nmore\n").stdout == "Aye\nAye\n"
    lines = shared.cli(
        "chat", name, "--json", "--system", "Be kind", stdin="a\nb\n/undo\nb\n/clear\na\n/bye\nc\n"
    ).stdout
    first, second, again, fresh = (json.loads(line)["prompt_tokens"] for line in lines.splitlines())
    assert first == fresh < second == again
    assert "no chat template" in shared.cli("chat", "llama", stdin="a\n").stderr


def test_an_answer_that_is_cut_off_while_it_reasons_says_so(shared, serve, tmp_path):
    name = serve(chat.reciting(tmp_path, ["<think>hm", "</think>Aye"]))
    cut = shared.cli("chat", name, "--max-tokens", 1, stdin="one\n")
    assert (cut.stdout, cut.stderr) == ("\n", "stopped: the model was still reasoning; raise --max-tokens\n")
    assert shared.cli("chat", name, stdin="one\n").stderr == ""


def test_on_a_terminal_lines_are_edited_and_ctrl_c_stops_only_the_reply(start, zoo, tmp_path):
    template = (
        "{% if messages[-1].content != 'go' %}"
        "{{ raise_exception('heard ' ~ messages[-1].content ~ messages | length) }}{% endif %}a"
    )
    chat.with_template(shutil.copytree(zoo / "endless", tmp_path / "models/endless"), template)
    daemon = start("--models", tmp_path / "models")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", BIN / "ballast", "chat", "endless", "--ignore-eos", "-n", "100000"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(BALLAST_SERVER=daemon.address, TERM="xterm"),
    )
    unread = b""

    def expect(text):
        nonlocal unread
        while text not in unread:
            assert select.select([ours], [], [], PATIENCE)[0], unread
            unread += os.read(ours, 65_536)
        unread = unread.split(text, 1)[1]

    def answer_prompt(keys):
        expect(b">>> ")
        eventually(lambda: not termios.tcgetattr(theirs)[3] & termios.ICANON)
        os.write(ours, keys)

    try:
        answer_prompt(b"orld\x01w\n")  # Ctrl-A goes to the start.
        expect(b"heard world1")
        answer_prompt(b"go\n")
        eventually(lambda: daemon.metric("ballast_generated_tokens_total") > 3)
        os.write(ours, b"\x03")
        answer_prompt(b"\x10\x10!\n")  # Ctrl-P goes back through the history.
        expect(b"heard world!3")
        eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)
        answer_prompt(b"\x04")
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
