import collections
import json

import numpy as np
import pytest
import torch
import transformers

from tests.support import models
from tests.support.daemon import Stream, ids_of, parameter_of, prompt_tensors, text_of

PROMPT = models.random_ids(12)


@pytest.mark.parametrize(
    ("parameters", "warpers"),
    [
        (
            {"temperature": 0.6, "top_k": 6},
            [transformers.TemperatureLogitsWarper(0.6), transformers.TopKLogitsWarper(6)],
        ),
        (
            {"temperature": 0.5, "top_p": 0.5},
            [transformers.TemperatureLogitsWarper(0.5), transformers.TopPLogitsWarper(0.5)],
        ),
        (
            {"temperature": 1.0, "top_k": 9, "top_p": 0.7},
            [transformers.TopKLogitsWarper(9), transformers.TopPLogitsWarper(0.7)],
        ),
        ({"temperature": 1.0, "min_p": 0.4}, [transformers.MinPLogitsWarper(0.4)]),
    ],
)
def test_draws_follow_transformers_distribution(shared, parameters, warpers):
    scores = transformers.LogitsProcessorList(warpers)(
        None, torch.tensor(shared.logits("llama", PROMPT))[None]
    )
    expected = scores.softmax(-1)[0].numpy()
    draws = 1000
    counts = collections.Counter(
        ids_of(shared.generate("llama", PROMPT, max_tokens=1, seed=seed, **parameters))[0]
        for seed in range(draws)
    )
    assert set(counts) == set(np.flatnonzero(expected))
    for token, count in counts.items():
        assert abs(count - draws * expected[token]) < 4.5 * (draws * expected[token]) ** 0.5


def test_the_repetition_penalty_matches_transformers(shared, zoo):
    expected = models.reference(zoo / "llama").generate(
        torch.tensor([PROMPT]), max_new_tokens=40, repetition_penalty=1.7, do_sample=False
    )
    found = ids_of(shared.generate("llama", PROMPT, max_tokens=40, repetition_penalty=1.7))
    assert found == expected[0, len(PROMPT) :].tolist()
    assert found != ids_of(shared.generate("llama", PROMPT, max_tokens=40))


def test_a_seed_repeats_and_no_seed_does_not(shared):
    def sample(length=30, **seed):
        return ids_of(
            shared.generate("llama", PROMPT, max_tokens=length, temperature=2.0, ignore_eos=True, **seed)
        )

    # The lengths differ, so that the cache does not answer.
    assert sample(seed=7) == sample(31, seed=7)[:30] != sample(seed=8)
    assert sample() != sample()


def test_defaults_come_from_generation_config(shared, serve, tmp_path):
    greedy = ids_of(shared.generate("llama", PROMPT, max_tokens=9))
    folder = models.save(tmp_path, models.llama())
    name = serve(folder)
    models.edit_json(
        folder / "generation_config.json", do_sample=True, temperature=3.0, top_k=4, max_new_tokens=7
    )
    assert ids_of(shared.generate(name, PROMPT, seed=1)) == ids_of(
        shared.generate("llama", PROMPT, seed=1, temperature=3.0, top_k=4, max_tokens=7)
    )

    models.edit_json(folder / "generation_config.json", eos_token_id=[2, greedy[3]])
    ended = shared.generate(name, PROMPT, temperature=0)
    assert ids_of(ended) == greedy[: greedy.index(greedy[3]) + 1]
    assert parameter_of(ended, "finish_reason") == "eos"
    assert ids_of(shared.generate(name, PROMPT, temperature=0, ignore_eos=True)) == greedy[:7]


def test_text_ends_before_the_first_stop_string_even_across_tokens(shared):
    options = {"max_tokens": 80, "temperature": 5.0, "seed": 3, "ignore_eos": True}
    whole = text_of(shared.generate("llama", PROMPT, **options))
    for at in range(20, 40):
        stop = whole[at : at + 7]
        with Stream(shared.address) as stream:
            stream.send("llama", prompt_tensors(PROMPT), stop=json.dumps(["never said", stop]), **options)
            replies = stream.until_final()
        assert "".join(map(text_of, replies)) == whole[: whole.index(stop)]
        assert parameter_of(replies[-1], "finish_reason") == "stop"
    assert text_of(shared.generate("llama", PROMPT, stop=whole[-3:] + "never said", **options)) == whole


def test_with_no_max_tokens_it_stops_at_the_context_and_says_so(shared):
    result = shared.generate("llama", PROMPT, ignore_eos=True)
    assert len(PROMPT + ids_of(result)) == 700
    assert parameter_of(result, "finish_reason") == "context"
