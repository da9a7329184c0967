"""Runs the operator's programs, where they are installed."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.programs import ROOT, environment

DEPLOY = ROOT / "deploy"


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None:
        pytest.skip(f"{name} is not installed; Debian has it")
    return path


def output_of(name, *arguments, env=None, **options):
    result = subprocess.run(
        [program(name), *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(**env or {}),
        timeout=300,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(name, *arguments, env=None):
    process = subprocess.Popen([program(name), *map(str, arguments)], env=environment(**env or {}))
    try:
        yield process
    finally:
        process.kill()
        process.wait()
