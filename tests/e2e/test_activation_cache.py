import shutil

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import Stream, ids_of, parameter_of, prompt_tensors, tensors, text_of
from tests.support.models import random_ids


@pytest.fixture
def daemon(start, zoo):
    return start("--models", zoo)


def cached(daemon, model, prompt, **parameters):
    return parameter_of(
        daemon.generate(model, prompt, **{"max_tokens": 1, "temperature": 1.0} | parameters), "cached_tokens"
    )


@pytest.mark.parametrize("model", ["llama", "windowed", "mamba", "mamba2"])
def test_prompts_that_part_in_the_middle_of_a_block_share_the_blocks_before(daemon, zoo, model):
    first, reference = random_ids(300), models.reference(zoo / model)
    assert cached(daemon, model, first) == 0
    for shared, expected in [(20, 0), (45, 32), (150, 128), (299, 288)]:
        prompt = first[:shared] + random_ids(9, seed=shared)
        result = daemon.infer(model, prompt_tensors(prompt), ["logits"])
        assert parameter_of(result, "cached_tokens") == expected
        models.assert_close(result.as_numpy("logits")[0], models.logits_of(reference, prompt)[-1])
    assert [daemon.metric(f"ballast_cache_{name}_total", cache="prefix") for name in ("hits", "misses")] == [
        3,
        2,
    ]
    assert daemon.metric("ballast_cache_bytes") == daemon.used("cache") > 0


def test_a_small_cache_still_gives_mamba_some_reuse(start, zoo):
    daemon = start("--models", zoo, "--activation-cache", "200KiB")
    cached(daemon, "mamba", random_ids(600))
    assert cached(daemon, "mamba", random_ids(600)[:100] + [3] * 50) >= 32
    assert cached(daemon, "mamba", random_ids(600)) == 576


def test_an_answer_is_a_prefix_for_the_next_prompt(daemon):
    prompt = random_ids(10)
    assert (
        cached(
            daemon,
            "llama",
            [*prompt, *ids_of(daemon.generate("llama", prompt, max_tokens=60, ignore_eos=True)), 3],
        )
        == 64
    )


def test_a_deterministic_request_is_answered_again_with_no_step(daemon):
    def answer(**parameters):
        result = daemon.infer(
            "llama",
            prompt_tensors("some text"),
            ["text_output", "output_ids", "logits"],
            max_tokens=12,
            **parameters,
        )
        return (
            text_of(result),
            ids_of(result),
            result.as_numpy("logits").tolist(),
            parameter_of(result, "finish_reason"),
        )

    variants = [
        {},
        {"temperature": 2.0, "seed": 1},
        {"temperature": 2.0, "seed": 2},
        {"repetition_penalty": 9.0},
        {"stop": answer(ignore_eos=True)[0][3:5]},
    ]
    first = [answer(**parameters) for parameters in variants]
    steps = daemon.metric("ballast_steps_total")
    assert daemon.metric("ballast_cache_hits_total", cache="result") == 0
    assert [answer(**parameters) for parameters in variants] == first
    assert (
        daemon.metric("ballast_steps_total"),
        daemon.metric("ballast_cache_hits_total", cache="result"),
    ) == (steps, 5)
    assert answer(temperature=2.0) != answer(temperature=2.0)


def test_a_cached_answer_still_streams(daemon):
    whole = daemon.generate("llama", "text", max_tokens=300, ignore_eos=True)
    with Stream(daemon.address) as stream:
        stream.send("llama", prompt_tensors("text"), max_tokens=300, ignore_eos=True)
        replies = stream.until_final()
    assert ([ids_of(reply)[0] for reply in replies], "".join(map(text_of, replies))) == (
        ids_of(whole),
        text_of(whole),
    )
    assert parameter_of(replies[-1], "cached_tokens") == parameter_of(whole, "prompt_tokens")


def test_embeddings_are_cached_text_by_text(daemon):
    first = daemon.infer("bert", tensors(text_input=["the fox", "a dog"]))
    second = daemon.infer("bert", tensors(text_input=["new", "a dog", "the fox"]))
    assert np.array_equal(second.as_numpy("embedding")[1:], first.as_numpy("embedding")[::-1])
    assert parameter_of(second, "cached_tokens") == parameter_of(first, "prompt_tokens")
    masked = daemon.embed("bert", input_ids=[[3, 4]], attention_mask=[[1, 0]])
    assert not np.allclose(masked, daemon.embed("bert", input_ids=[[3, 4]]))


def test_the_least_recently_used_prefix_leaves_and_one_too_large_flushes_nothing(start, zoo):
    # A block is 24 KiB, so this holds two prompts of three blocks.
    daemon = start("--models", zoo, "--activation-cache", "160KiB")
    a, b, c = (random_ids(100, seed) for seed in range(3))
    assert [cached(daemon, "llama", prompt) for prompt in (a, b, a, c, a)] == [0, 0, 96, 0, 96]
    assert cached(daemon, "llama", random_ids(600, seed=9)) == 0
    assert [cached(daemon, "llama", prompt) for prompt in (c, a, b)] == [96, 96, 0]
    assert daemon.metric("ballast_cache_bytes") <= 160 << 10


def test_entries_outlive_eviction_but_not_replacement_or_unloading(start, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", tmp_path / "root/m")
    daemon, prompt = start("--models", folder.parent), random_ids(70)
    daemon.logits("m", prompt)
    daemon.api.EvictModel(model="m")
    assert (
        cached(daemon, "m", prompt),
        parameter_of(daemon.infer("m", prompt_tensors(prompt), ["logits"]), "cached_tokens"),
    ) == (64, 70)

    new = models.llama(seed=1)
    (models.save(tmp_path / "new", new) / "model.safetensors").rename(folder / "model.safetensors")
    daemon.api.ShowModel(model="m")
    assert daemon.used("cache") == 0
    models.assert_close(daemon.logits("m", prompt), models.logits_of(new, prompt)[-1])
    assert daemon.used("cache") > 0
    daemon.triton.unload_model("m")
    assert daemon.used("cache") == 0
