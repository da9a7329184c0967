"""Runs the operator's programs, where they are installed."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import pytest
import yaml

from tests.support.daemon import eventually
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


@contextlib.contextmanager
def router(daemons_file, *arguments, env=None):
    """HAProxy on the deployed configuration. Yields the process, and its gRPC and HTTP addresses."""
    ports = free_port(), free_port()
    addresses = [f"127.0.0.1:{port}" for port in ports]
    settings = (env or {}) | dict(zip(["BALLAST_BIND", "BALLAST_BIND_HTTP"], addresses, strict=True))
    files = ["-f", DEPLOY / "haproxy/haproxy.cfg", "-f", daemons_file]
    with running("haproxy", *arguments, *files, env=settings) as process:

        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports[1])) == 0

        eventually(listens)
        yield process, *addresses


def kubernetes_objects(folder=DEPLOY):
    """What kustomize builds, by kind and name. A generated name is given without its hash."""
    objects = yaml.safe_load_all(output_of("kustomize", "build", folder))
    return {(each["kind"], each["metadata"]["name"].split("-")[0]): each for each in objects}


def variables_of(container):
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}


def kubernetes_daemons_at(addresses):
    """Kubernetes' list of daemons, with each pod's name replaced by a pair of gRPC and HTTP addresses."""

    def server(match):
        pod, is_http = int(match["pod"]), match["port"] == "8002"
        if pod >= len(addresses):
            return ""
        return f"{match['start']}{addresses[pod][is_http]}{match['end']}"

    pattern = r"(?P<start>  server \S+ )ballastd-(?P<pod>\d)\S+:(?P<port>\d+)(?P<end>.*)"
    text = re.sub(pattern, server, (DEPLOY / "kubernetes/daemons.cfg").read_text())
    return text.replace("  default-server resolvers cluster init-addr none\n", "")
