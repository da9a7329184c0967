"""The budget beside the machine's own limits, and memory that a cgroup is charged for outside the process."""

import contextlib
import ctypes
import errno
import json
import os
import re
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually, floor_of, refused
from tests.support.machine import Machine
from tests.support.programs import run


def budget_of(daemon):
    return daemon.api.GetMemory().devices[0].budget_bytes


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return models.synthesize(tmp_path_factory.mktemp("wide") / "wide", **models.WIDE).parent


@pytest.mark.parametrize(
    ("memory", "version", "lowered", "raised"),
    [(None, 2, 340, 3400), ("75%", 1, 300, 3000), ("1GiB", 2, 340, 1024), ("380MiB", 2, 380, 380)],
)
@pytest.mark.process_size
def test_the_budget_follows_a_limit_that_changes(start, wide, tmp_path, memory, version, lowered, raised):
    machine = Machine(tmp_path / "machine", version, 2048 * MIB)
    daemon = start("--models", wide, "--system-root", machine.root, memory=memory)

    def set_limit(size):
        machine.limit(size)
        eventually(lambda: daemon.api.GetMemory().host.capacity_bytes == size)
        daemon.api.ListModels()  # The scheduler answers it after it has acted on that reading.

    set_limit(400 * MIB)
    assert budget_of(daemon) == pytest.approx(lowered * MIB, abs=100)
    daemon.logits("wide", models.random_ids(700))  # Its state is 350 MiB.
    assert daemon.status("VmHWM") <= lowered * MIB
    set_limit(4000 * MIB)
    assert budget_of(daemon) == pytest.approx(raised * MIB, abs=100)


def test_a_budget_of_more_than_there_is_is_refused(start, tmp_path):
    machine = Machine(tmp_path / "machine", 2, 1024 * MIB)
    flags = ["--system-root", machine.root]
    result = run("ballastd", *flags, "--state-dir", tmp_path / "state", "--memory", "1025MiB")
    assert result.returncode == 1
    assert "more than the cgroup limit, which is 1.00 GiB" in result.stderr

    daemon = start(*flags)
    with refused("INVALID_ARGUMENT", "the cgroup limit", "1024MiB or less"):
        daemon.api.SetBudget(budget_bytes=900 << 30)
    assert budget_of(daemon) == daemon.budget
    daemon.api.SetBudget(budget_bytes=1024 * MIB)
    assert budget_of(daemon) == 1024 * MIB


@pytest.fixture
def tmpfs():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def bytes_under(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


@pytest.mark.process_size
def test_nothing_is_spilled_to_tmpfs(tmpfs, start, wide):
    daemon = start("--models", wide, memory="300MiB", state=tmpfs / "state")
    daemon.await_log("is in memory, so no state is spilled")
    with refused("RESOURCE_EXHAUSTED", "raise --memory"):
        daemon.logits("wide", models.random_ids(700))
    for name in "abcd":  # Together they are more than the state cache holds.
        turn = {
            "tokens": {"ids": models.random_ids(60, ord(name))},
            "conversation": {"id": name, "start": True},
        }
        list(daemon.api.Generate(model="wide", max_tokens=1, **turn))
    assert list((tmpfs / "state/spill").iterdir()) == []
    (reply,) = daemon.api.Generate(model="wide", tokens={"ids": [3]}, max_tokens=0, conversation={"id": "a"})
    assert reply.prompt_tokens == 62


@pytest.mark.process_size
def test_files_on_tmpfs_count_against_the_budget(tmpfs, start, tmp_path):
    small = models.synthesize(tmp_path / "small", num_hidden_layers=1)
    large = models.synthesize(tmp_path / "large", num_hidden_layers=8)
    daemon = start(memory="300MiB", state=tmpfs / "state")
    daemon.load("small", small, quantize="int8")
    with refused("RESOURCE_EXHAUSTED", "the state folder is in memory"):
        daemon.load("large", large, quantize="int8")
    daemon.load("large", large)
    daemon.logits("large", [3, 4])  # Its weights take whatever room there is.
    assert bytes_under(tmpfs) > 20 * MIB
    assert 200 * MIB < daemon.status("VmHWM") < 300 * MIB - bytes_under(tmpfs)


def dirty_bytes(folder):
    """By cachestat(2), whose number is the same on every architecture."""
    libc, pages = ctypes.CDLL(None, use_errno=True), 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
            if libc.syscall(451, file.fileno(), whole, counts, 0) != 0:
                assert ctypes.get_errno() in (errno.ENOSYS, errno.EPERM)
                pytest.skip("this kernel does not tell which pages of a file are dirty")
            pages += counts[1] + counts[2]
    return pages * os.sysconf("SC_PAGE_SIZE")


def test_spilled_state_does_not_pile_up_in_dirty_pages(start, wide, tmp_path):
    daemon = start("--models", wide, "--state-cache", 0, state=tmp_path / "state")
    turn = {"tokens": {"ids": models.random_ids(300)}, "conversation": {"id": "c", "start": True}}
    list(daemon.api.Generate(model="wide", max_tokens=1, **turn))
    assert bytes_under(tmp_path / "state/spill") > 150 * MIB
    assert dirty_bytes(tmp_path / "state/spill") <= 16 * MIB


def test_a_reply_that_is_not_read_does_not_pile_up_in_the_kernel(start, zoo):
    daemon = start("--models", zoo, "--stall-timeout", "1s")
    request = {"model": "endless", "prompt": "a", "max_tokens": 100_000, "ignore_eos": True}
    body = json.dumps(request | {"stream": True, "logprobs": 20}).encode()
    host, port = daemon.http.split(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)
        ends = rf":{int(port):04X} \w+:{client.getsockname()[1]:04X} \w+ (\w+):"
        unsent = int(re.search(ends, Path("/proc/net/tcp").read_text())[1], 16)
    assert 0 < unsent <= 256 << 10


@pytest.mark.process_size
def test_the_budget_that_a_large_tokenizers_refusal_names_works(start, tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    folder = models.synthesize(tmp_path / "m/wordy", vocab_size=600_000, **shape)
    floor = floor_of(tmp_path / "probe")
    with refused("RESOURCE_EXHAUSTED", "raise --memory") as refusal:
        start("--models", folder.parent, memory=floor).generate("wordy", "a", max_tokens=1)
    advised = int(re.search(r"to (\d+)MiB", str(refusal.value))[1]) * MIB
    start("--models", folder.parent, memory=advised).generate("wordy", "a", max_tokens=1)
    assert advised < floor + 150 * MIB
