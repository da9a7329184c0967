"""The daemon under ThreadSanitizer, with every kind of call at once over gRPC and HTTP."""

import concurrent.futures
import contextlib
import http.client
import json
import shutil
import signal
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.support.chat import post, with_template
from tests.support.daemon import MIB, PATIENCE, Stream, ids_of, prompt_tensors, refused

ROUNDS = 16
NEW_TOKENS = 4
# The sanitizer's own memory is charged as the runtime's.
BUDGETS = [2048 * MIB, 1536 * MIB]
SUPPRESSIONS = Path(__file__).with_name("uninstrumented.txt")


@pytest.fixture
def daemon(start, zoo, tmp_path):
    """It has one compute thread, since the sanitizer cannot see OpenMP's barriers."""
    started = start(
        *("--models", zoo, "--threads", 1, "--device", "cpu"),
        memory=BUDGETS[0],
        program="ballastd-tsan",
        drafts=True,
        env={"TSAN_OPTIONS": f"suppressions={SUPPRESSIONS}"},
    )
    started.load("talker", with_template(shutil.copytree(zoo / "llama", tmp_path / "talker")))
    started.load("drafted", zoo / "llama", draft="ids-only")
    yield started
    started.close()
    assert "ThreadSanitizer" not in started.log, started.log


def prompt_of(number):
    return [5, 6, 7, 8 + number]


def generate(daemon, number, model="llama", **fields):
    replies = daemon.api.Generate(
        model=model, tokens={"ids": prompt_of(number)}, max_tokens=NEW_TOKENS, ignore_eos=True, **fields
    )
    return [token for reply in replies for token in reply.ids]


def completion(number, model="llama", max_tokens=NEW_TOKENS, **fields):
    body = {"model": model, "prompt": prompt_of(number), "max_tokens": max_tokens}
    return body | {"temperature": 0, "ignore_eos": True} | fields


@contextlib.contextmanager
def streamed(daemon, body, path="/v1/completions"):
    connection = http.client.HTTPConnection(daemon.http, timeout=PATIENCE)
    try:
        connection.request("POST", path, json.dumps(body | {"stream": True}))
        with connection.getresponse() as response:
            assert response.status == 200
            yield (line.removeprefix(b"data: ").strip() for line in response if line.strip())
    finally:
        connection.close()


class Clients:
    """Each method is one round of one kind of client, and checks its answer against the same call's alone."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.ids = [generate(daemon, number) for number in range(ROUNDS)]
        self.embedding = daemon.embed("bert", input_ids=[prompt_of(0)])

    def generate_over_grpc(self, number):
        assert generate(self.daemon, number) == self.ids[number]

    def generate_with_a_draft_model(self, number):
        # It has the same weights, and serves requests of its own meanwhile.
        for model in ("drafted", "ids-only"):
            assert generate(self.daemon, number, model) == self.ids[number]

    def stream_as_triton(self, number):
        with Stream(self.daemon.address) as stream:
            stream.send("llama", prompt_tensors(prompt_of(number)), max_tokens=NEW_TOKENS, ignore_eos=True)
            assert [token for reply in stream.until_final() for token in ids_of(reply)] == self.ids[number]

    def converse(self, number):
        turn = {"id": "talk", "start": number % 2 == 0, "end": number % 2 == 1}
        assert len(generate(self.daemon, number, conversation=turn)) == NEW_TOKENS

    def cancel_over_grpc(self, _):
        self.daemon.hold().cancel()

    def embed_over_grpc(self, _):
        np.testing.assert_allclose(
            self.daemon.embed("bert", input_ids=[prompt_of(0)]), self.embedding, atol=1e-5
        )

    def complete_over_http(self, number):
        status, reply = post(self.daemon, "/v1/completions", completion(number, n=2))
        assert (status, reply["usage"]["completion_tokens"]) == (200, 2 * NEW_TOKENS)

    def stream_over_http(self, number):
        with streamed(self.daemon, completion(number)) as events:
            assert list(events)[-1] == b"[DONE]"

    def stream_as_agents_do(self, number):
        hello = [{"role": "user", "content": f"Hi {number}"}]
        body = {"model": "talker", "max_tokens": NEW_TOKENS, "ignore_eos": True}
        with streamed(self.daemon, body | {"input": hello}, "/v1/responses") as events:
            assert json.loads(list(events)[-1])["type"] == "response.incomplete"
        with streamed(self.daemon, body | {"messages": hello}, "/v1/messages") as events:
            assert json.loads(list(events)[-1])["type"] == "message_stop"

    def hang_up_over_http(self, number):
        with streamed(self.daemon, completion(number, "endless", 100_000)) as events:
            assert json.loads(next(events))["choices"]

    def embed_over_http(self, number):
        status, reply = post(
            self.daemon, "/v1/embeddings", {"model": "bert", "input": ["one", f"two {number}"]}
        )
        assert (status, len(reply["data"])) == (200, 2)

    def ask_wrongly(self, number):
        status, reply = post(self.daemon, "/v1/completions", completion(number, "absent"))
        assert (status, reply["error"]["code"]) == (404, "model_not_found")
        with refused("UNIMPLEMENTED"):
            self.daemon.channel.unary_unary("/ballast.v1.Ballast/Absent")(b"")

    def load_and_unload(self, number):
        self.daemon.api.LoadModel(model="mamba")
        assert len(generate(self.daemon, number, "mamba")) == NEW_TOKENS
        self.daemon.api.UnloadModel(model="mamba")
        self.daemon.api.EvictModel(model="bert")

    def change_the_budget(self, number):
        self.daemon.api.SetBudget(budget_bytes=BUDGETS[number % 2])
        self.daemon.api.Trim(aggressive=number % 2 == 1)
        self.daemon.api.ResetCounters()
        self.daemon.process.send_signal(signal.SIGHUP)

    def watch(self, _):
        reports = self.daemon.api.WatchMemory(interval_seconds=0.1)
        assert next(reports).devices[0].budget_bytes in BUDGETS
        assert self.daemon.metric("ballast_steps_total") > 0
        assert self.daemon.triton.is_server_ready()
        assert self.daemon.triton.get_inference_statistics("llama").model_stats
        assert self.daemon.triton.get_model_repository_index().models
        assert self.daemon.get("/v1/models")[0] == 200
        reports.cancel()


def test_every_kind_of_call_at_once_is_answered_with_no_race(daemon):
    clients = Clients(daemon)
    kinds = [getattr(clients, name) for name in vars(Clients) if not name.startswith("_")]

    def run(kind):
        for number in range(ROUNDS):
            kind(number)

    with concurrent.futures.ThreadPoolExecutor(len(kinds)) as pool:
        list(pool.map(run, kinds))


def test_a_stop_in_the_midst_of_calls_ends_each_of_them_with_no_race(daemon):
    begun = threading.Barrier(5, timeout=PATIENCE)

    def read_over_grpc():
        call = daemon.hold()
        begun.wait()
        with pytest.raises(grpc.RpcError):
            list(call)
        assert call.code() == grpc.StatusCode.UNAVAILABLE

    def read_over_http():
        with streamed(daemon, completion(0, "endless", 100_000)) as events:
            next(events)
            begun.wait()
            assert any(b"the daemon is stopping" in event for event in events)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(reader) for reader in 2 * [read_over_grpc, read_over_http]]
        begun.wait()
        daemon.process.terminate()
        daemon.await_log("signal again")
        daemon.process.terminate()
        for reader in readers:
            reader.result()
    assert daemon.process.wait(PATIENCE) == 0
