"""Requests with no max_tokens, whose answers must not depend on the budget."""

import concurrent.futures

import pytest

from tests.support import models
from tests.support.daemon import MIB, floor_of, ids_of, parameter_of, prompt_tensors

# 128 KiB of state for each token, so 80 MiB at the end of its context.
LONG = models.WIDE | {"num_hidden_layers": 8, "max_position_embeddings": 640}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return models.synthesize(tmp_path_factory.mktemp("long") / "long", **LONG)


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    return floor_of(tmp_path_factory.mktemp("state"))


@pytest.mark.process_size
def test_it_spills_and_gives_the_answer_of_a_large_budget(start, long, floor):
    roomy = start("--models", long.parent)
    tight = start("--models", long.parent, memory=floor + 48 * MIB)
    prompt = models.random_ids(40)
    expected = ids_of(roomy.generate("long", prompt, ignore_eos=True))
    for _ in range(2):  # The second may come from the cache.
        result = tight.generate("long", prompt, ignore_eos=True)
        assert (ids_of(result), parameter_of(result, "finish_reason")) == (expected, "context")
    assert len(expected) == 600
    assert tight.metric("ballast_memory_peak_bytes", device="disk") > 0


def test_a_long_conversation_turn_and_a_cached_answer_pass_each_horizon(start, zoo):
    daemon = start("--models", zoo)
    first, again = (daemon.generate("llama", [3], ignore_eos=True) for _ in range(2))
    assert daemon.metric("ballast_cache_hits_total", cache="result") == 1
    turn = daemon.infer(
        "llama", prompt_tensors([3]), sequence={"sequence_id": 1, "sequence_start": True}, ignore_eos=True
    )
    assert ids_of(first) == ids_of(again) == ids_of(turn)
    assert [each.tokens for each in daemon.api.ListConversations().conversations] == [700]


@pytest.mark.process_size
def test_those_that_each_fit_but_not_together_all_finish_with_no_disk(start, tmp_path, floor):
    # Each ends with 20 MiB of state.
    folder = models.synthesize(tmp_path / "m/long", **LONG | {"num_hidden_layers": 2})
    daemon = start("--models", folder.parent, "--disk", 0, "--activation-cache", 0, memory=floor + 32 * MIB)
    prompts = [models.random_ids(5, seed) for seed in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: daemon.generate("long", prompt, ignore_eos=True), prompts))
    assert daemon.metric("ballast_preemptions_total") > 0
    reference = models.reference(folder)
    for prompt, result in zip(prompts, results, strict=True):
        models.assert_greedy(reference, prompt, ids_of(result), 635)
