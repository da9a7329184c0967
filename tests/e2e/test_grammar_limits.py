"""What grammars take, in time and in memory. The model has random weights and a real vocabulary."""

import concurrent.futures
import json
import re
import shutil

import grpc
import pytest

from tests.support import models
from tests.support.daemon import MIB, Daemon, eventually, refused
from tests.support.programs import SANITIZED, run

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build cannot count or stop what XGrammar does")

VOCABULARY = 49152
# Each position allows other tokens, and finding those takes a pass over them all.
SLOW = "(.?){900}x"
LARGE = json.dumps({"enum": [f"{number * 7919 % 100003}x{number}" for number in range(2000)]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    source = models.download("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    model = models.llama(
        vocab_size=VOCABULARY, hidden_size=6, num_hidden_layers=1, max_position_embeddings=2000
    )
    saved = models.save(tmp_path_factory.mktemp("grammars") / "random", model)
    shutil.copy(f"{source}/tokenizer.json", saved)
    return saved


@pytest.fixture(scope="module")
def daemon(folder, tmp_path_factory):
    with Daemon("--models", folder.parent, "--threads", 1, state=tmp_path_factory.mktemp("state")) as started:
        yield started


def answer(daemon, **fields):
    pieces = daemon.api.Generate(**{"model": "random", "text": "a", "max_tokens": 20} | fields)
    return "".join(piece.text for piece in pieces)


def grammar_bytes(daemon):
    """Counts from an open model with no grammar."""
    daemon.api.Trim(aggressive=True)
    answer(daemon)
    before = daemon.used("metadata")
    return lambda: daemon.used("metadata") - before


def test_a_slow_grammar_is_refused_once_and_delays_no_one(daemon):
    answer(daemon, regex="[0-9]")
    charged = daemon.used("metadata")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = [pool.submit(answer, daemon, regex=SLOW) for _ in range(3)]
        eventually(lambda: daemon.used("metadata") > charged)
        assert answer(daemon)
        assert answer(daemon, regex="not compiled yet") == "not compiled yet"
        assert not any(each.done() for each in slow)
        for each in slow:
            with refused("INVALID_ARGUMENT", "more than 5 seconds", "simpler"):
                each.result()
    allocated = daemon.metric("ballast_memory_allocated_bytes_total", purpose="metadata")
    with refused("INVALID_ARGUMENT", "more than 5 seconds"):
        answer(daemon, regex=SLOW)
    assert daemon.metric("ballast_memory_allocated_bytes_total", purpose="metadata") == allocated


def test_compiling_stops_when_its_caller_has_gone(daemon):
    answer(daemon, regex="[0-9]")
    charged, spent = daemon.used("metadata"), daemon.metric("process_cpu_seconds_total")
    call = daemon.api.Generate(model="random", text="a", regex=SLOW + "y")
    eventually(lambda: daemon.used("metadata") > charged + 100_000)
    call.cancel()
    assert call.code() == grpc.StatusCode.CANCELLED
    eventually(lambda: daemon.used("metadata") == charged)
    assert daemon.metric("process_cpu_seconds_total") - spent < 4


def test_a_huge_or_deep_schema_is_refused(daemon):
    with refused("INVALID_ARGUMENT", "more than 64", "to compile"):
        answer(daemon, json_schema=json.dumps({"const": "ab" * 100_000}))
    with refused("INVALID_ARGUMENT", "schema"):
        answer(daemon, json_schema=json.dumps({"const": "ab" * 1_000_000}))
    with refused("INVALID_ARGUMENT", "deep"):
        answer(daemon, json_schema='{"items":' * 10_000 + "{}" + "}" * 10_000)


def test_an_answer_that_gets_too_costly_to_follow_fails_alone(daemon, folder):
    run_of_a = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["aaaa"]
    with refused("INVALID_ARGUMENT", "so many ways"):
        answer(daemon, regex="a*" * 1500 + "b", allowed_token_ids=[run_of_a], max_tokens=1000)
    assert answer(daemon, regex="on") == "on"


def test_following_a_long_answer_is_charged(daemon, folder):
    word = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["Ġinternationally"]

    def charged(tokens):
        before = daemon.metric("ballast_memory_allocated_bytes_total", purpose="requests")
        text = answer(daemon, regex="[ a-z]*", allowed_token_ids=[word], max_tokens=tokens)
        assert text == " internationally" * tokens
        return daemon.metric("ballast_memory_allocated_bytes_total", purpose="requests") - before

    assert charged(600) > charged(1) + MIB / 2


def test_grammars_are_in_the_ledger_until_their_memory_is_wanted(daemon):
    held = grammar_bytes(daemon)
    answer(daemon, json_object=True)
    first = held()
    assert first > 64 * VOCABULARY
    answer(daemon, json_object=True, text="b")
    assert held() == first
    answer(daemon, json_schema=LARGE)
    assert held() > first + MIB
    resident = daemon.status("VmRSS")
    daemon.api.Trim(aggressive=True)
    answer(daemon)
    assert held() == 0
    assert daemon.status("VmRSS") < resident - first


def test_an_unload_gives_them_back(daemon, folder):
    before = daemon.used("metadata")
    daemon.load("other", folder)
    answer(daemon, model="other", json_object=True)
    daemon.triton.unload_model("other")
    assert daemon.used("metadata") - before < 64 * 1024


def test_the_estimated_budget_does_and_so_does_the_one_that_a_refusal_names(start, folder):
    def smallest(*flags):
        result = run("ballast", "estimate", folder, "--json", "--seq-len", 64, "--threads", 1, *flags)
        return json.loads(result.stdout)["min_budget_bytes"]

    assert int(smallest("--constrained")) > int(smallest())
    daemon = start("--models", folder.parent, "--threads", 1, memory=smallest("--constrained"))
    assert answer(daemon, json_object=True).startswith("{")
    larger = json.dumps({"const": "ab" * 15_000})
    with refused("RESOURCE_EXHAUSTED", "grammar", "raise --memory") as refusal:
        answer(daemon, json_schema=larger)
    daemon.budget = int(re.search(r"to (\d+)MiB", refusal.value.details())[1]) * MIB
    daemon.api.SetBudget(budget_bytes=daemon.budget)
    assert answer(daemon, json_schema=larger).startswith('"ab')
