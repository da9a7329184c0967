"""No request, model or key shuts the others out."""

import contextlib
import http.client
import json

import grpc
import pytest

from tests.support import models
from tests.support.chat import post
from tests.support.daemon import Daemon, eventually
from tests.support.protos import Service

FLOODER, OTHER = "first-" + "a" * 30, "second-" + "b" * 30
ENDLESS = {"model": "endless", "max_tokens": 100_000, "ignore_eos": True}
SLOTS, PLACES = 64, 15  # What one user gets with --max-queue 16.


@pytest.fixture(scope="module")
def daemon(zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fairness")
    (folder / "keys").write_text(f"{FLOODER}\n{OTHER}\n")
    flags = ["--api-key-file", folder / "keys", "--max-queue", 16, "--stall-timeout", "600s"]
    with Daemon("--models", zoo, *flags, state=folder / "state", key=FLOODER, memory="1GiB") as daemon:
        yield daemon


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def queued(daemon):
    return daemon.metric("ballast_queued_requests")


def ended(daemon, model):
    return daemon.metric("ballast_requests_total", model=model)


@contextlib.contextmanager
def unread_calls(daemon):
    """Gives a function that makes generations over gRPC. Each soon rests, and ends with the block."""
    with daemon.connect(**{"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}) as channel:
        service, calls = Service(channel, "ballast.v1.Ballast", daemon.key), []

        def generate(**fields):
            calls.append(service.Generate(**ENDLESS | {"tokens": {"ids": [5]}} | fields))
            return calls[-1]

        yield generate


@contextlib.contextmanager
def unread_stream(daemon, **fields):
    """An endless completion over HTTP, until the end of the block."""
    connection = http.client.HTTPConnection(daemon.http, timeout=120)
    with contextlib.closing(connection):
        body = json.dumps(ENDLESS | {"prompt": "a", "stream": True} | fields)
        connection.request("POST", "/v1/completions", body, bearer(FLOODER))
        yield connection


def assert_served(daemon, key, model):
    reply = Service(daemon.channel, "ballast.v1.Ballast", key).Generate(
        model=model, tokens={"ids": [7]}, max_tokens=40, ignore_eos=True, timeout=120
    )
    assert sum(len(piece.ids) for piece in reply) == 40
    body = {"model": model, "prompt": "b", "max_tokens": 40, "ignore_eos": True}
    status, reply = post(daemon, "/v1/completions", body, headers=bearer(key))
    assert status == 200, reply
    assert reply["usage"]["completion_tokens"] == 40


def test_a_request_with_as_many_choices_as_there_are_slots_leaves_other_models_served(daemon):
    before = ended(daemon, "endless")
    with unread_stream(daemon, n=SLOTS, temperature=1) as connection, connection.getresponse() as response:
        choices = set()
        while len(choices) < SLOTS:
            if line := response.readline().strip():
                choices.add(json.loads(line.removeprefix(b"data: "))["choices"][0]["index"])
        assert_served(daemon, FLOODER, "llama")
        assert daemon.api.Embed(model="bert", texts=["text"], timeout=120).embeddings
        assert ended(daemon, "endless") == before
    eventually(lambda: ended(daemon, "endless") == before + 1)


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_a_flood_from_one_key_leaves_another_keys_requests_admitted(daemon, transport):
    with contextlib.ExitStack() as flood:
        generate = flood.enter_context(unread_calls(daemon))
        for _ in range(SLOTS):
            next(generate())
        for _ in range(PLACES):
            if transport == "grpc":
                generate()
            else:
                flood.enter_context(unread_stream(daemon))
        eventually(lambda: daemon.metric("ballast_queued_requests", model="endless") == PLACES)

        with pytest.raises(grpc.RpcError, match="queue is full"):
            next(generate())
        status, reply = post(daemon, "/v1/completions", ENDLESS | {"prompt": "a"}, headers=bearer(FLOODER))
        assert status == 503
        assert "queue is full" in reply["error"]["message"]
        assert_served(daemon, OTHER, "endless")
        assert_served(daemon, FLOODER, "llama")
        assert queued(daemon) == PLACES
    eventually(lambda: queued(daemon) == 0 and daemon.used("state") == 0)


def test_small_requests_pass_one_that_waits_for_memory_and_it_starts_when_that_is_free(start, zoo, tmp_path):
    folder = models.synthesize(tmp_path / "m/wide", **models.WIDE)
    flags = ["--models", zoo, "--models", folder.parent, "--disk", "4GiB", "--stall-timeout", "600s"]
    daemon = start(*flags, memory="136MiB")
    daemon.embed("bert", input_ids=[[3]])
    daemon.generate("llama", "text", max_tokens=1)
    with unread_calls(daemon) as generate:
        running = generate(model="wide", max_tokens=2000)
        next(running)
        waiting = generate(model="wide", max_tokens=2001)
        eventually(lambda: daemon.metric("ballast_queued_requests", model="wide") == 1)
        for number in range(40):  # More than may pass at one go.
            daemon.embed("bert", input_ids=[[3, 4 + number]])
        daemon.generate("llama", "more text", max_tokens=8)
        assert (queued(daemon), ended(daemon, "wide")) == (1, 0)
        running.cancel()
        assert next(waiting).ids
