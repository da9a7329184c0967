"""Under each flood the budget holds, health checks answer, and a client that behaves is served."""

import concurrent.futures
import contextlib
import gzip
import json
import socket
import threading

import grpc
import pytest

from tests.e2e.test_admission import INFER, request, stalled_upload
from tests.e2e.test_http import connect, head
from tests.support.chat import post
from tests.support.daemon import MIB, eventually

LARGEST = 12 * MIB
SMALL = {"model": "llama", "prompt": "a", "max_tokens": 1}
OK, RETRY, TOO_LARGE = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.fixture
def daemon(start, zoo):
    return start("--models", zoo, "--stall-timeout", "3s", "--max-request-bytes", LARGEST, memory="272MiB")


def code_of(daemon, method, body):
    with daemon.connect() as channel:
        return channel.unary_unary(method).future(body, timeout=100).code()


def behave(daemon):
    """On new connections. Its requests may be told to retry, and its health checks may not."""
    assert code_of(daemon, "/grpc.health.v1.Health/Check", b"") == OK
    assert daemon.get("/healthz")[0] == 200
    code, (status, _) = code_of(daemon, INFER, request()), post(daemon, "/v1/completions", SMALL)
    assert code in (OK, RETRY)
    assert status in (200, 503)
    return (code, status) == (OK, 200)


@contextlib.contextmanager
def beside_a_client(daemon):
    over = threading.Event()

    def client():
        while not over.wait(0.05):
            behave(daemon)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(client)
        try:
            yield
            eventually(lambda: behave(daemon))
        finally:
            over.set()
        running.result()


def over_grpc(daemon, body, count, **options):
    with contextlib.ExitStack() as stack:
        methods = [stack.enter_context(daemon.connect()).unary_unary(INFER) for _ in range(16)]
        calls = [methods[index % 16].future(body, timeout=300, **options) for index in range(count)]
        return {call.code() for call in calls}


def over_http(daemon, body, count, **options):
    with concurrent.futures.ThreadPoolExecutor(64) as pool:
        return {
            status
            for status, _ in pool.map(
                lambda _: post(daemon, "/v1/completions", body, **options), range(count)
            )
        }


def test_the_largest_requests(daemon):
    body = json.dumps(SMALL | {"padding": ["x" * 5000] * (LARGEST // 5010)}).encode()
    with beside_a_client(daemon):
        assert over_grpc(daemon, request(LARGEST - 200), 64) == {OK}
        assert over_http(daemon, body, 64) - {503} == {200}


def test_thousands_of_small_ones(daemon, amount):
    with beside_a_client(daemon):
        assert over_grpc(daemon, request(), 5000) - {RETRY} == {OK}
        assert over_http(daemon, SMALL, amount(500, 5000)) - {503} == {200}


@pytest.mark.parametrize(
    "greeting", [b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"], ids=["silent", "greeting"]
)
def test_idle_connections(start, zoo, greeting):
    daemon = start("--models", zoo, "--stall-timeout", "1h", memory="384MiB")
    host, port = daemon.address.split(":")
    with contextlib.ExitStack() as stack, beside_a_client(daemon):
        for _ in range(500):
            stack.enter_context(socket.create_connection((host, port))).sendall(greeting)
            stack.enter_context(connect(daemon)).sendall(greeting and b"GET /hea")


def test_senders_and_readers_that_stall(daemon):
    endless = json.dumps(
        {"model": "endless", "prompt": "a", "max_tokens": 3000, "ignore_eos": True, "stream": True}
    ).encode()
    with contextlib.ExitStack() as stack, beside_a_client(daemon):
        for _ in range(12):
            stack.enter_context(stalled_upload(daemon, LARGEST))
            stack.enter_context(connect(daemon)).sendall(head(LARGEST) + b"{")
            stack.enter_context(connect(daemon)).sendall(head(len(endless)) + endless)
            stack.callback(
                daemon.api.Generate(model="endless", text="a", max_tokens=3000, ignore_eos=True).cancel
            )


def test_bodies_that_unpack_or_swell(daemon, amount):
    count = amount(8, 64)
    with beside_a_client(daemon):
        assert over_grpc(daemon, request(40 * MIB), count, compression=grpc.Compression.Gzip) == {TOO_LARGE}
        assert over_grpc(daemon, b"\x2a\x00" * (LARGEST // 2), count) == {TOO_LARGE}
        assert over_http(
            daemon, gzip.compress(b" " * (400 * MIB), 1), count, headers={"Content-Encoding": "gzip"}
        ) == {400}
        assert over_http(daemon, b'{"prompt": [' + b"{}," * (3 * MIB) + b"{}]}", count) == {413}
