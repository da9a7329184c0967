"""Connections cost next to nothing, bodies cost what they are, and a full daemon can still be managed."""

import contextlib
import http.client
import json
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.test_http import connect, head
from tests.support.chat import post
from tests.support.daemon import MIB, PATIENCE, Daemon, eventually, refused
from tests.support.protos import Service

TINY = {"model": "bert", "input": "a"}
STREAM = {"model": "endless", "prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": True}
CHUNKED = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def crowded(zoo, tmp_path_factory):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    flags = ["--models", zoo, "--max-queue", 2000, "--stall-timeout", "1h", "--threads", 1]
    with Daemon(*flags, memory="384MiB", state=tmp_path_factory.mktemp("state")) as daemon:
        assert post(daemon, "/v1/embeddings", TINY)[0] == 200
        yield daemon


@pytest.fixture
def sockets(crowded):
    """Closes what is entered in it, and sees that all their memory returns."""
    with contextlib.ExitStack() as stack:
        yield stack
    eventually(lambda: crowded.used("requests") < MIB / 4)


def status_of(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def used_once(daemon):
    connection = connect(daemon)
    connection.sendall(b"GET /v1/models/none HTTP/1.1\r\n\r\n")
    assert status_of(connection) == 404
    return connection


def readable(connections):
    """Those that have been answered or closed."""
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = dict(poll.poll(0))
    return [connection for connection in connections if connection.fileno() in ready]


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def threads_of(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/task").iterdir()))


def test_a_thousand_idle_connections_and_five_hundred_streams_leave_room_for_a_new_client(crowded, sockets):
    threads, ended = threads_of(crowded), crowded.metric("ballast_requests_total", model="endless")
    idle = [sockets.enter_context(used_once(crowded)) for _ in range(1000)]
    body = json.dumps(STREAM | {"max_tokens": 2000, "logprobs": 20}).encode()
    streams = [sockets.enter_context(connect(crowded)) for _ in range(500)]
    for stream in streams:
        stream.sendall(head(len(body)) + body)
    eventually(lambda: len(readable(streams)) + crowded.metric("ballast_queued_requests") == 500)
    eventually(lambda: readable(streams))
    assert {stream.recv(12, socket.MSG_PEEK) for stream in readable(streams)} == {b"HTTP/1.1 200"}

    assert post(crowded, "/v1/embeddings", TINY)[0] == 200
    assert "bert" in crowded.cli("list").stdout
    assert crowded.metric("ballast_requests_total", model="endless") == ended
    assert readable(idle) == []
    assert threads_of(crowded) < threads + 16  # gRPC's pool may grow.
    assert crowded.status("VmHWM") <= crowded.budget


def test_the_longest_idle_connections_of_either_port_are_closed_to_make_room(crowded, sockets):
    def is_closed(connection):
        while readable([connection]):
            if not connection.recv(1000):
                return True
        return False

    first, used_again = (sockets.enter_context(used_once(crowded)) for _ in range(2))
    host, port = crowded.address.split(":")
    fitting = crowded.budget // 16 // (48 << 10)  # As docs/limits.md has it.
    grpc = []
    for index in range(fitting + 4):
        grpc.append(sockets.enter_context(socket.create_connection((host, int(port)), PATIENCE)))
        grpc[-1].recv(1000)  # Its settings show that it has been let in.
        if index == fitting // 2:
            used_again.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert status_of(used_again) == 200
    eventually(lambda: is_closed(first) and is_closed(grpc[0]))
    assert not is_closed(grpc[20])

    for _ in range(50):
        sockets.enter_context(connect(crowded)).sendall(head(10))
    eventually(lambda: is_closed(grpc[20]))
    assert post(crowded, "/v1/embeddings", TINY)[0] == 200
    assert not is_closed(used_again)
    assert not is_closed(grpc[-1])


def test_management_has_room_when_requests_fill_the_connections(crowded, sockets):
    stalled = [sockets.enter_context(connect(crowded)) for _ in range(crowded.budget // 16 // (34 << 10))]
    for connection in stalled:
        connection.sendall(head(10))
    eventually(lambda: len(readable(stalled)) + crowded.metric("ballast_queued_requests") == len(stalled))
    status, reply = post(crowded, "/v1/embeddings", TINY)
    assert (status, "connections fill" in reply["error"]["message"]) == (503, True)

    with crowded.connect() as channel:
        api = Service(channel, "ballast.v1.Ballast")
        with refused("UNAVAILABLE", "too many calls"):
            api.Embed(model="bert", texts=["a"])
        assert api.GetMemory().devices
    assert [crowded.get(path)[0] for path in ["/healthz", "/readyz", "/metrics", "/v1/models"]] == [200] * 4
    assert "bert" in crowded.cli("list").stdout
    assert crowded.cli("budget", 2 * crowded.budget).returncode == 0
    assert post(crowded, "/v1/embeddings", TINY)[0] == 200
    assert crowded.cli("budget", crowded.budget).returncode == 0


def test_a_chunked_body_is_charged_for_what_has_come(crowded, sockets):
    for _ in range(4):
        sockets.enter_context(connect(crowded)).sendall(CHUNKED + chunk(b" " * (MIB // 4)))
    eventually(lambda: crowded.used("requests") > MIB)
    assert crowded.used("requests") < 3 * MIB

    endless = sockets.enter_context(connect(crowded))
    endless.sendall(CHUNKED + chunk(json.dumps(STREAM | {"logprobs": 20}).encode()) + chunk(b""))
    assert endless.recv(12) == b"HTTP/1.1 200"
    assert post(crowded, "/v1/embeddings", iter([json.dumps(TINY).encode()]))[0] == 200


def test_chunked_bodies_that_together_outgrow_the_allowance_take_turns(crowded):
    body = json.dumps(TINY | {"padding": ["x" * 5000] * 1000}).encode()
    pieces = [body[at : at + 50_000] for at in range(0, len(body), 50_000)]
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda _: post(crowded, "/v1/embeddings", iter(pieces)), range(12))
        assert [status for status, _ in replies] == [200] * 12


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", TINY | {"padding": [list(range(1000))] * 200}),
        ("/v1/completions", {"model": "llama", "prompt": "a", "max_tokens": 0, "n": 128}),
    ],
    ids=["ids", "choices"],
)
def test_memory_for_parsing_is_waited_for(crowded, path, body):
    """Each body takes many times its size, and those that stall leave less than that."""
    limit = crowded.budget // 32
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        for size in [limit, (crowded.budget // 64 - 1.5 * MIB * (1 if "n" in body else 2.5)) // 2.25]:
            stack.enter_context(connect(crowded)).sendall(head(int(size)))
        eventually(lambda: crowded.metric("ballast_queued_requests") == 2)
        waiting = [pool.submit(post, crowded, path, body) for _ in range(8)]
        eventually(lambda: crowded.metric("ballast_queued_requests") == 10)
        assert post(crowded, "/v1/embeddings", TINY)[0] == 200
        assert not any(request.done() for request in waiting)
        stack.close()
        assert [request.result()[0] for request in waiting] == [200] * 8


def test_memory_for_parsing_is_returned_while_the_answer_goes_on(crowded, sockets):
    """Parsing one takes over half of the allowance."""
    padding = [[0] * 1000] * (crowded.budget // MIB)
    body = json.dumps(STREAM | {"logprobs": 20, "padding": padding}).encode()
    for _ in range(2):
        stream = sockets.enter_context(connect(crowded))
        stream.sendall(head(len(body)) + body)
        assert stream.recv(12) == b"HTTP/1.1 200"
