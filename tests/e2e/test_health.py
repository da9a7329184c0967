"""The health checks fail when the scheduler is stuck, and not when it is busy."""

import contextlib
import ctypes
import os
import time
from pathlib import Path

import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually
from tests.support.protos import Service

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000


def checks(daemon):
    health = Service(daemon.channel, "grpc.health.v1.Health", None).Check()
    return {
        daemon.get("/healthz")[0] == 200,
        daemon.get("/readyz")[0] == 200,
        daemon.triton.is_server_live(),
        daemon.triton.is_server_ready(),
        health.status == health.SERVING,
    }


@contextlib.contextmanager
def stopped_scheduler(daemon):
    """Stops that one thread as a debugger would, while it sleeps and so holds no lock."""
    libc = ctypes.CDLL(None)
    tasks = Path(f"/proc/{daemon.process.pid}/task")
    thread = min(int(task.name) for task in tasks.iterdir() if (task / "comm").read_text() == "scheduler\n")
    while True:
        if libc.ptrace(PTRACE_SEIZE, thread, None, None) != 0:
            pytest.skip("this machine does not allow ptrace")
        libc.ptrace(PTRACE_INTERRUPT, thread, None, None)
        os.waitpid(thread, WAIT_FOR_THREADS)
        if not (tasks / str(thread) / "syscall").read_text().startswith("-1"):
            break
        libc.ptrace(PTRACE_DETACH, thread, None, None)
    try:
        yield
    finally:
        libc.ptrace(PTRACE_DETACH, thread, None, None)


def test_every_check_fails_while_the_scheduler_is_stuck(start):
    daemon = start("--hang-timeout", "1s")
    assert checks(daemon) == {True}
    with stopped_scheduler(daemon):
        eventually(lambda: checks(daemon) == {False})
        assert daemon.get("/healthz") == (503, "the scheduler is making no progress\n")
    eventually(lambda: checks(daemon) == {True})


def test_neither_a_long_step_nor_a_pause_is_taken_for_that(start, tmp_path):
    models.hollow_70b(tmp_path / "m/huge")
    daemon = start("--models", tmp_path / "m", "--hang-timeout", "2s", "--page-cache", "drop", "--threads", 1)
    with daemon.paused():
        time.sleep(2.5)
    call = daemon.api.Generate(model="huge", tokens={"ids": models.random_ids(256)}, max_tokens=1)
    eventually(lambda: daemon.metric("ballast_paged_in_bytes_total") > 8 * MIB)
    time.sleep(3)  # Longer than the timeout, and a small part of the step.
    assert (checks(daemon), daemon.metric("ballast_steps_total"), call.done()) == ({True}, 1, False)
    assert "no progress" not in daemon.log
    call.cancel()
