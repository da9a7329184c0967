"""The HTTP port keeps the daemon's promises: bounds, admission, keys, cancelling and draining."""

import concurrent.futures
import json
import socket

import openai
import pytest

from tests.support.chat import client_of, post
from tests.support.daemon import MIB, Daemon, eventually

ENDLESS = {"model": "endless", "prompt": "a", "max_tokens": 100_000, "extra_body": {"ignore_eos": True}}


@pytest.fixture(scope="module")
def tight(zoo, tmp_path_factory):
    with Daemon(
        "--models",
        zoo,
        "--stall-timeout",
        "1s",
        "--max-request-bytes",
        "8MiB",
        memory="152MiB",
        state=tmp_path_factory.mktemp("state"),
    ) as daemon:
        yield daemon


def connect(daemon):
    host, port = daemon.http.split(":")
    return socket.create_connection((host, int(port)), 120)


def head(length, path="/v1/completions"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


@pytest.mark.parametrize(
    ("body", "status", "fragment"),
    [
        (b"", 400, "empty"),
        (b'{"model": "bert", "input": ', 400, "not valid JSON, at byte"),
        (b'{"model": "bert"} x', 400, "not valid JSON"),
        (b'{"input": 1e999}', 400, "too large"),
        (b'{"input": "\\ud800"}', 400, "surrogate"),
        (b'{"model": "bert", "input": "\xff"}', 400, "not valid UTF-8, at byte 28"),
        (b"[1]", 400, "must be a JSON object"),
        (b'{"input": "a"}', 400, "'model' is missing"),
        (b"[" * (4 * MIB), 400, "nested more than 64 deep"),
        (b'{"input": [' + b"{}," * (2 * MIB) + b"{}]}", 413, "so many values"),
        (json.dumps(dict.fromkeys(map(str, range(200_000)))).encode(), 400, "more than 1024 members"),
        (b'{"input": "' + b"a" * (7 * MIB), 413, "long strings"),
        (b" " * (30 * MIB), 413, "--max-request-bytes"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_body_is_refused_with_its_cause_within_the_budget(tight, body, status, fragment):
    chunked = [body[at : at + 65_536] for at in range(0, len(body), 65_536)]
    for sent in [body, iter(chunked)] if body else [body]:
        found, reply = post(tight, "/v1/embeddings", sent)
        assert (found, fragment in reply["error"]["message"]) == (status, True), reply
    assert tight.status("VmHWM") <= tight.budget


def test_large_requests_at_once_stay_within_the_budget(tight):
    body = {"model": "bert", "input": ["word " * 200] * 8, "truncate": True, "padding": ["x" * 5000] * 1200}
    with concurrent.futures.ThreadPoolExecutor(40) as pool:
        assert {
            status for status, _ in pool.map(lambda _: post(tight, "/v1/embeddings", body), range(40))
        } == {200}
    assert tight.status("VmHWM") <= tight.budget


def test_an_endless_head_or_a_stalled_body_is_dropped(tight):
    with connect(tight) as endless, connect(tight) as stalled:
        stalled.sendall(head(1000) + b"{")
        endless.sendall(b"GET /healthz HTTP/1.1\r\n" + (b"X-Filler: " + b"a" * 8000 + b"\r\n") * 40 + b"\r\n")
        assert b" 400 " in endless.recv(100)
        assert b" 408 " in stalled.recv(100)
    assert tight.get("/v1/completions")[0] == 405


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels(start, zoo, stream):
    daemon = start("--models", zoo)
    body = json.dumps(
        {"model": "endless", "prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": stream}
    ).encode()
    with connect(daemon) as connection:
        connection.sendall(head(len(body)) + body)
        eventually(lambda: daemon.metric("ballast_steps_total") > 3)
    eventually(lambda: daemon.metric("ballast_requests_total", model="endless", code="CANCELLED") == 1)
    eventually(lambda: daemon.used("state") == 0)


def test_the_queue_and_the_budget_are_grpcs(start, zoo):
    daemon = start("--models", zoo, "--max-queue", 1, "--disk", 0, memory="136MiB")
    with pytest.raises(openai.APIStatusError, match="--memory") as caught:
        client_of(daemon).completions.create(**ENDLESS | {"max_tokens": 190_000})
    assert caught.value.status_code == 413
    with connect(daemon) as stalled:
        stalled.sendall(head(1000))
        eventually(lambda: daemon.metric("ballast_queued_requests") == 1)
        with pytest.raises(openai.InternalServerError, match="queue is full"):
            client_of(daemon).completions.create(model="llama", prompt="a")


def test_keys_guard_the_routes_and_part_the_caches(start, zoo, tmp_path):
    keys = ["first-" + "a" * 30, "second-" + "b" * 30]
    (tmp_path / "keys").write_text("\n".join(keys))
    daemon = start("--models", zoo, "--api-key-file", tmp_path / "keys", key=keys[0])
    with pytest.raises(openai.AuthenticationError) as caught:
        client_of(daemon, "wrong").models.list()
    assert caught.value.code == "invalid_api_key"
    replies = [
        client_of(daemon, key).completions.create(model="llama", prompt=list(range(3, 80)))
        for key in [*keys, keys[1]]
    ]
    assert [reply.usage.prompt_tokens_details.cached_tokens > 0 for reply in replies] == [False, False, True]


def test_stopping_lets_a_stream_run_and_then_tells_it(start, zoo):
    daemon = start("--models", zoo)
    stream = client_of(daemon).completions.create(**ENDLESS, stream=True)
    next(stream)
    daemon.process.terminate()
    eventually(lambda: daemon.get("/v1/models")[0] == 503)
    for _ in range(300):
        next(stream)
    assert daemon.process.poll() is None
    daemon.process.terminate()
    with pytest.raises(openai.APIError, match="stopping"):
        list(stream)
    daemon.process.wait()


def test_a_client_of_http_1_0_gets_no_chunks(shared):
    with connect(shared) as connection:
        connection.sendall(b"GET /v1/models/llama HTTP/1.0\r\n\r\n")
        reply = connection.makefile("rb").read()
    assert json.loads(reply.split(b"\r\n\r\n")[1])["id"] == "llama"
