"""Drafts beside the rest of the daemon: rules, batches, conversations, small budgets and bad options."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from tests.e2e.test_conversations import turn
from tests.support import models
from tests.support.daemon import MIB, ids_of, parameter_of, refused
from tests.support.drafts import PROMPT, RUNS, answer, assert_same_answer, call, counts, ids_in, load_pair
from tests.support.hybrid_variants import HYBRIDS
from tests.support.programs import run

LOOP = {"allowed_token_ids": [5]}


@pytest.fixture
def daemon(start, zoo):
    return start("--models", zoo, drafts=True)


def test_n_grams_are_the_default_and_save_steps(daemon):
    assert ids_in(answer(daemon, "llama", max_tokens=200, **LOOP)) == [5] * 200
    guessed, right = counts(daemon, "llama")
    assert guessed == right > 0
    assert daemon.metric("ballast_steps_total") == 200 - right


def test_the_daemons_flag_decides_only_for_auto(start, zoo):
    daemon = start("--models", zoo, "--draft", "none", drafts=True)
    daemon.load("asked", zoo / "llama", draft="ngram")
    for model in ("llama", "asked"):
        answer(daemon, model, **LOOP)
    assert counts(daemon, "llama") == (0, 0)
    assert counts(daemon, "asked")[1] > 0


def test_an_answer_ends_within_a_draft_where_it_would_have(daemon, zoo):
    pair = load_pair(daemon, "ending", zoo / "llama")
    ids = assert_same_answer(daemon, pair, **RUNS)
    # N-grams then guess the token that stops it, and more after that.
    prompt = [*PROMPT, *[5, 5, 5, 5, 6, 7] * 8]
    for most in range(1, 20):
        assert len(assert_same_answer(daemon, pair, max_tokens=most, **LOOP)) == most
    assert assert_same_answer(daemon, pair, stop_token_ids=[7], **RUNS) == ids[: ids.index(7) + 1]
    assert len(assert_same_answer(daemon, pair, prompt, stop_token_ids=[7], min_tokens=30, **RUNS)) > 30

    text = answer(daemon, pair[1], max_tokens=1, allowed_token_ids=[70])[0][1]
    fields = {"allowed_token_ids": [70], "stop": [text * 5], "logprobs": None}
    for _ in ("computed", "from the cache of results"):
        assert assert_same_answer(daemon, pair, [70] * 40, **fields) == [70] * 5


def test_an_answer_with_no_limit_drafts_past_each_horizon(daemon, zoo):
    pair = load_pair(daemon, "open", zoo / "llama")
    assert len(assert_same_answer(daemon, pair, max_tokens=-1, **RUNS)) == 700 - len(PROMPT)


def test_under_a_grammar(daemon, zoo):
    pair = load_pair(daemon, "held", zoo / "llama")
    pattern = r"(the quick brown fox jumps, (red|blue|green); ){8}"
    for seed in range(3):
        fields = {"regex": pattern, "temperature": 2, "seed": seed, "ignore_eos": False, "max_tokens": 500}
        drafted, plain = (answer(daemon, model, "Go: ", **fields) for model in pair)
        assert drafted == plain
        assert re.fullmatch(pattern, "".join(piece[1] for piece in plain))
    guessed, right = counts(daemon, pair[0])
    assert guessed > right > 0


@pytest.mark.parametrize("kind", ["llama", "qwen3.5"])
@pytest.mark.parametrize("draft", ["ngram", "twin"])
def test_in_a_batch(daemon, tmp_path, kind, draft):
    folder = models.save(tmp_path / "model", models.llama() if kind == "llama" else HYBRIDS[kind]())
    daemon.load("twin", folder)
    daemon.load("model", folder, draft=draft)
    prompts = [models.random_ids(length, length) + [5] * 20 for length in (1, 40, 260)]
    with daemon.paused():
        calls = [call(daemon, "model", prompt, max_tokens=400, logprobs=1, **RUNS) for prompt in prompts]
    reference = models.reference(folder)
    for prompt, pieces in zip(prompts, calls, strict=True):
        chosen = [position.chosen for piece in pieces for position in piece.logprobs]
        ids = [token.id for token in chosen]
        logits = np.asarray(models.logits_of(reference, prompt + ids))[len(prompt) - 1 : -1]
        expected = logits[np.arange(len(ids)), ids] - np.logaddexp.reduce(logits, axis=1)
        models.assert_close(np.array([token.logprob for token in chosen]), expected)
    assert counts(daemon, "model")[1] > 0
    assert daemon.metric("ballast_step_requests_total") > daemon.metric("ballast_steps_total")


@pytest.mark.parametrize("kind", ["llama", "qwen3.5"])
def test_a_conversation_keeps_only_what_was_said(daemon, tmp_path, kind):
    model = models.llama() if kind == "llama" else HYBRIDS[kind]()
    pair = load_pair(daemon, "talk", models.save(tmp_path / "model", model))
    for name in pair:
        fields = {"conversation": {"id": "c", "start": True}, "stop_token_ids": [7], "min_tokens": 40}
        ids = ids_in(answer(daemon, name, **fields, **RUNS))
    assert counts(daemon, pair[0])[1] > 0
    drafted, plain = (turn(daemon, name, [9], sequence_id="c") for name in pair)
    assert parameter_of(drafted, "cached_tokens") == len(PROMPT) + len(ids) - 1
    assert np.array_equal(drafted.as_numpy("logits"), plain.as_numpy("logits"))
    assert ids_of(drafted) == ids_of(plain)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A model of 200 MiB, a small one with its vocabulary, and one with 64 KiB of state for each token."""
    root = tmp_path_factory.mktemp("large")
    models.synthesize(root / "large", num_hidden_layers=6)
    models.synthesize(root / "small", hidden_size=512, intermediate_size=2000, num_attention_heads=8)
    wide = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "num_hidden_layers": 4}
    models.synthesize(root / "stateful", hidden_size=32, intermediate_size=32, **wide)
    yield root
    shutil.rmtree(root)


def estimate(folder, *flags):
    return json.loads(run("ballast", "estimate", folder, "--json", *flags).stdout)


@pytest.mark.process_size
def test_a_draft_model_stays_while_the_other_streams(start, large):
    daemon = start("--models", large, "--threads", 2, memory="176MiB")
    pair = load_pair(daemon, "paged", large / "large", draft="small")
    assert_same_answer(daemon, pair, [5] * 8, max_tokens=60, **RUNS)
    guessed, right = counts(daemon, pair[0])
    assert right > 0
    # The draft model makes a pass for each guess.
    small = (large / "small/model.safetensors").stat().st_size
    assert daemon.metric("ballast_paged_in_bytes_total", model="small") < small * (1 + guessed / 8)
    assert daemon.metric("ballast_paged_in_bytes_total", model="paged") > 20 * small


@pytest.mark.process_size
@pytest.mark.parametrize("draft", ["ngram", "small"])
def test_the_smallest_budget_is_enough_with_a_draft_and_spilled_state(start, large, draft):
    least = int(estimate(large / "stateful", "--seq-len", 700, "--threads", 2)["min_budget_bytes"])
    daemon = start("--models", large, "--threads", 2, "--activation-cache", 0, memory=least)
    pair = load_pair(daemon, "tight", large / "stateful", draft=draft)
    assert_same_answer(daemon, pair, [*models.random_ids(600), *[5] * 20], max_tokens=40, **RUNS)
    assert daemon.metric("ballast_memory_peak_bytes", device="disk") > 4 * MIB
    assert draft == "small" or counts(daemon, pair[0])[1] > 0


def test_an_answer_outlives_its_draft_model(start, zoo, tmp_path):
    daemon = start("--models", zoo)
    twin = shutil.copytree(zoo / "llama", tmp_path / "twin")
    weights = load_file(twin / "model.safetensors")
    weights["lm_head.weight"][:] = float("nan")
    save_file(weights, twin / "model.safetensors")
    daemon.load("twin", twin)
    assert_same_answer(daemon, load_pair(daemon, "orphan", zoo / "llama", draft="twin"), **RUNS)
    daemon.await_log("goes on without its draft model 'twin'")


@pytest.mark.parametrize(
    ("draft", "cause"),
    [
        ("absent", "absent"),
        ("bert", "does not generate"),
        ("model", "cannot guess for itself"),
        ("foreign", "another vocabulary"),
    ],
)
def test_a_draft_model_that_cannot_serve_is_named(daemon, zoo, tmp_path, draft, cause):
    daemon.load("foreign", models.save(tmp_path / "foreign", models.llama(), tokenizer="word_piece"))
    daemon.load("model", zoo / "llama", draft=draft)
    with refused("FAILED_PRECONDITION", "model 'model': option 'draft'", cause):
        answer(daemon, "model")
    assert answer(daemon, "llama")


def test_a_model_that_does_not_generate_takes_no_draft(daemon, zoo):
    with refused("INVALID_ARGUMENT", "option 'draft'", "models that generate"):
        daemon.load("encoder", zoo / "bert", draft="ngram")


def test_the_estimate_says_when_a_draft_would_pay(tmp_path):
    folder = models.hollow_70b(tmp_path)

    def advice(memory, *flags):
        placement = estimate(folder, "--memory", memory, "--seq-len", 32, *flags)["placement"]
        return placement.get("draft_advice", "")

    # A tenth of the weights that page. A step gives 3.2 tokens, and reads about an eighth more.
    assert re.search(r"draft model of up to 12\.95 GiB .* 2\.[89] times less reading", advice("24GiB"))
    assert advice("24GiB") in run("ballast", "estimate", folder, "--memory", "24GiB", "--seq-len", 32).stdout
    # Nothing streams; a draft has no room; a step has no room for guesses; it does not run.
    assert advice("200GiB") == advice("1GiB") == advice("24GiB", "--batch", 8) == advice("1MiB") == ""
