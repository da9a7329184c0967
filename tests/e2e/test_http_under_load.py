"""A completion that was admitted finishes, however full the others make the memory."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import models
from tests.support.daemon import MIB, PATIENCE, eventually, floor_of


@pytest.mark.process_size
@pytest.mark.parametrize(
    "options",
    [{"stream": True, "logprobs": 20, "max_tokens": 600}, {"n": 2, "temperature": 0, "max_tokens": 300}],
    ids=["streams", "whole"],
)
def test_completions_finish_while_their_state_fills_the_memory_and_the_disk(start, tmp_path, options):
    shape = {"hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 6, "head_dim": 64}
    model = models.llama(**shape, num_attention_heads=2, num_key_value_heads=2)
    folder = models.save(tmp_path / "models/wide", model, tokenizer="byte_level")
    flags = ["--models", folder.parent, "--disk", "8MiB", "--threads", "1"]
    daemon = start(*flags, memory=floor_of(tmp_path / "probe", *flags) + 24 * MIB)
    daemon.load("wide", state_dtype="f32")

    def outcome(connection):
        with contextlib.closing(connection):
            text = connection.getresponse().read().decode()
        last = json.loads(text.removesuffix("data: [DONE]\n\n").split("\ndata: ")[-1])
        return last.get("error") or last["usage"]["completion_tokens"]

    choices = options.get("n", 1)
    body = {"model": "wide", "ignore_eos": True, "stream_options": {"include_usage": True}}
    connections = [http.client.HTTPConnection(daemon.http, timeout=PATIENCE) for _ in range(24 // choices)]
    with daemon.paused():
        for index, connection in enumerate(connections):
            connection.request(
                "POST", "/v1/completions", json.dumps(body | options | {"prompt": [5 + index]})
            )
    with ThreadPoolExecutor(len(connections)) as pool:
        assert list(pool.map(outcome, connections)) == [options["max_tokens"] * choices] * len(connections)
    assert daemon.api.GetMemory().devices[1].total.peak_bytes > 0, "the state never filled the memory"
    eventually(lambda: daemon.used("requests") < MIB)
