"""A prompt's log-probabilities, as evaluation harnesses ask for them, against transformers."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from tests.support import chat, models, tokenizer_kinds
from tests.support.daemon import refused
from tests.support.hybrid_variants import HYBRIDS
from tests.support.mixture_variants import MIXTURES
from tests.support.simulated_gpus import GpuDaemon

# What lm-evaluation-harness sends with each batch of prompts.
HARNESS = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
# The longest takes two steps, and the next leaves its last token for a step of its own.
PROMPTS = [models.random_ids(count, seed=count) for count in (300, 257, 40, 2, 1)]
FAMILIES = {"llama": models.llama, "hybrid": HYBRIDS["qwen3.5"], "mixture": MIXTURES["mixtral-window"]}
# Allocations before the one that fails, in the first step and in the second.
SKIPPED = (3, 150)
SKIPPED_WITH_KERNELS = (3, 30)  # They make fewer tensors.


def complete(daemon, model, prompt, **changes):
    return chat.client_of(daemon).completions.create(model=model, prompt=prompt, **HARNESS | changes)


def logprobs_of(reference, ids):
    return torch.log_softmax(torch.tensor(models.logits_of(reference, ids)), -1).numpy()


def assert_scores(found, expected, ids):
    """`found` are those of each token but the first."""
    assert found == pytest.approx(expected[np.arange(len(ids) - 1), ids[1:]], abs=2e-3)


def scores_over_grpc(daemon, model, ids, **fields):
    request = {"tokens": {"ids": ids}, "max_tokens": 0, "return_prompt_logprobs": True} | fields
    first, *rest = daemon.api.Generate(model=model, **request)
    assert not any(piece.prompt_logprobs for piece in rest)
    return list(first.prompt_logprobs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_harness_gets_transformers_values_whatever_is_cached_or_running(shared, serve, tmp_path, family):
    folder = models.save(tmp_path, FAMILIES[family](), tokenizer="byte_level")
    name, reference = serve(folder), models.reference(folder)
    expected = [logprobs_of(reference, ids) for ids in PROMPTS]

    def check():
        for choice, ids, rows in zip(complete(shared, name, PROMPTS).choices, PROMPTS, expected, strict=True):
            found = choice.logprobs
            assert (found.token_logprobs[0], found.top_logprobs[0]) == (None, None)
            assert_scores(found.token_logprobs[1:-1], rows, ids)
            assert found.token_logprobs[-1] == pytest.approx(rows[-1].max(), abs=2e-3)
            best = [max(top.values()) for top in found.top_logprobs[1:]]
            assert best == pytest.approx(rows.max(axis=1), abs=2e-3)

    check()
    # Its blocks are cached now, and this leaves its result too.
    plain = complete(shared, name, PROMPTS[0], echo=False, logprobs=None)
    assert (
        complete(
            shared, name, PROMPTS[0], echo=False, logprobs=None
        ).usage.prompt_tokens_details.cached_tokens
        == 300
    )
    assert complete(shared, name, PROMPTS[0]).choices[0].text.endswith(plain.choices[0].text)
    with shared.reading(shared.hold(name, max_tokens=690)):
        check()
    assert_scores(scores_over_grpc(shared, name, PROMPTS[0]), expected[0], PROMPTS[0])
    assert_scores(scores_over_grpc(shared, name, PROMPTS[1], max_tokens=3), expected[1], PROMPTS[1])


def test_the_last_position_is_the_new_tokens_even_if_it_ends_the_text(shared):
    (choice,) = complete(shared, "llama", PROMPTS[2], logit_bias={"2": 100}).choices
    assert (choice.finish_reason, choice.logprobs.tokens[40:]) == ("stop", ["</s>"])


@pytest.mark.parametrize("stream", [False, True])
def test_offsets_are_those_of_the_echoed_text(shared, serve, tmp_path, stream):
    folder = chat.reciting(tmp_path, [" Aye", "~~"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    name, text = serve(folder), "The é fox</s> is brown"
    encoded = tokenizer.encode(text)
    reply = complete(shared, name, text, max_tokens=2, logprobs=0, stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    assert "".join(choice.text for choice in choices) == text + " Aye~~"
    tokens, offsets = (
        [each for choice in choices for each in getattr(choice.logprobs, key)]
        for key in ("tokens", "text_offset")
    )
    assert (tokens[0], tokens[-2:]) == ("<s>", [" Aye", "~~"])
    starts = [start for start, _ in encoded.offsets] + [len(text), len(text) + 4]
    # A token that holds only a part of a character has no place of its own.
    whole = ["\ufffd" not in token for token in tokens]
    assert np.array(offsets)[whole].tolist() == np.array(starts)[whole].tolist()


def test_a_prompt_may_be_scored_with_no_new_token_or_echoed_with_no_scores(shared, zoo):
    ids = tokenizer_kinds.make("byte_level").encode("The quick brown fox").ids
    (choice,) = complete(shared, "llama", ids, max_tokens=0, logprobs=5).choices
    expected = logprobs_of(models.reference(zoo / "llama"), ids)
    assert (choice.text, choice.finish_reason) == ("The quick brown fox", "length")
    assert_scores(choice.logprobs.token_logprobs[1:], expected, ids)
    assert [
        choice.text[at:].startswith(token)
        for at, token in zip(choice.logprobs.text_offset, choice.logprobs.tokens, strict=True)
    ] == [True] * len(ids)
    (choice,) = complete(shared, "llama", "The fox", max_tokens=0, logprobs=None).choices
    assert (choice.text, choice.logprobs) == ("The fox", None)


def test_a_conversations_turn_is_not_scored(shared):
    with refused("INVALID_ARGUMENT", "return_prompt_logprobs"):
        scores_over_grpc(shared, "llama", [5, 6], conversation={"id": "scored", "start": True})


def test_logits_larger_than_the_budget_are_scored_in_pieces_with_the_same_bits(
    shared, serve, start, tmp_path
):
    sizes = {"hidden_size": 18, "intermediate_size": 16, "num_hidden_layers": 1, "tie_word_embeddings": True}
    folder = models.save(tmp_path / "model", models.llama(vocab_size=70_000, **sizes))
    ids = models.random_ids(600)  # Their logits take 160 MiB.
    roomy = scores_over_grpc(shared, serve(folder), ids)
    assert_scores(roomy, logprobs_of(models.reference(folder), ids), ids)
    tight = start(memory="128MiB")
    tight.load("model", folder)
    assert scores_over_grpc(tight, "model", ids) == roomy


def test_a_gpu_gives_them_too_and_again_after_it_runs_out_of_memory(zoo, tmp_path):
    ids = PROMPTS[0]
    with GpuDaemon("--models", zoo, state=tmp_path) as daemon:
        failures = 0
        # A KV cache goes back by a step, and a recurrent state to the prompt's start.
        for name in ("llama", "mamba2"):
            expected = scores_over_grpc(daemon, name, ids)
            assert_scores(expected, logprobs_of(models.reference(zoo / name), ids), ids)
            for skipped in SKIPPED_WITH_KERNELS if daemon.kernels else SKIPPED:
                daemon.gpus[0].set(failures=f"{skipped} 1")
                assert scores_over_grpc(daemon, name, ids) == expected
                failures += 1
                assert daemon.metric("ballast_gpu_out_of_memory_total") == failures
