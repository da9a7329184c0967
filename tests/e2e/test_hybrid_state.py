"""A hybrid's recurrent state and KV cache together: reused, batched, spilled and kept between turns."""

import numpy as np
import pytest
import torch
import transformers

from tests.e2e.test_conversations import turn
from tests.support import chat, models
from tests.support.daemon import MIB, ids_of, parameter_of, prompt_tensors
from tests.support.hybrid_variants import DELTA, HYBRIDS, QWEN_EXPERTS, hybrid
from tests.support.models import random_ids

KINDS = ["qwen3.5", "qwen3.5-moe", "qwen3-next", "lfm2", "lfm2-moe", "granite4-experts-rope"]

# As Qwen's does, it opens each reply with reasoning, and leaves that out once the user has written again.
TEMPLATE = (
    "{% set last = namespace(user=0) %}"
    "{% for message in messages %}{% if message.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}"
    "{% endfor %}"
    "{% for message in messages %}<s>{{ message.role }}\n"
    "{% if message.role == 'assistant' and loop.index0 > last.user %}<think>so</think>{% endif %}"
    "{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n<think>{% endif %}"
)
# The agent's recurrent state, which is so large beside the cache that a prompt leaves only four snapshots.
SNAPSHOT = 3 * 8 * 128 * 128 * 4
CACHE = 9 * SNAPSHOT


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("hybrids")
    for kind in KINDS:
        models.save(root / kind, HYBRIDS[kind]())
    heads = {"linear_num_value_heads": 8, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    # It has experts, so its steps are longer than 256 tokens.
    agent = hybrid("qwen3_5_moe_text", **DELTA | QWEN_EXPERTS | heads, max_position_embeddings=8000)
    chat.with_template(models.save(root / "agent", agent, tokenizer="byte_level"), TEMPLATE)
    return root


def checked_reuse(daemon, name, reference, prompt):
    result = daemon.infer(name, prompt_tensors(prompt), ["logits"])
    models.assert_close(result.as_numpy("logits")[0], models.logits_of(reference, prompt)[-1])
    return parameter_of(result, "cached_tokens")


@pytest.mark.parametrize("kind", KINDS)
def test_from_a_cached_prefix_and_in_a_batch(shared, serve, folder, kind):
    name, reference, first = serve(folder / kind), models.reference(folder / kind), random_ids(600)
    assert checked_reuse(shared, name, reference, first) == 0
    for common, expected in [(45, 32), (400, 384), (599, 576)]:
        assert checked_reuse(shared, name, reference, first[:common] + random_ids(9, common)) == expected

    prompts = [random_ids(length, length) for length in (1, 40, 300)]
    before = shared.metric("ballast_step_requests_total") - shared.metric("ballast_steps_total")
    with shared.paused():
        calls = [
            shared.api.Generate(model=name, tokens={"ids": ids}, max_tokens=100, ignore_eos=True)
            for ids in prompts
        ]
    for ids, call in zip(prompts, calls, strict=True):
        models.assert_greedy(reference, ids, [token for piece in call for token in piece.ids], 100)
    assert shared.metric("ballast_step_requests_total") - shared.metric("ballast_steps_total") > before


def test_conversations_go_on_from_memory_from_disk_and_after_a_restart(start, folder, tmp_path):
    flags = ["--models", folder, "--activation-cache", 0]
    daemon = start(*flags, state=tmp_path / "state")
    references = {kind: models.reference(folder / kind) for kind in KINDS}
    histories = {kind: [] for kind in KINDS}
    for seed, fate in enumerate(["new", "in memory", "spilled", "restarted"]):
        if fate == "spilled":
            daemon.api.Trim(aggressive=True)
            assert daemon.used("cache") < 8192 * len(KINDS)
        if fate == "restarted":
            daemon.kill()
            daemon = start(*flags, state=tmp_path / "state")
        for kind, history in histories.items():
            prompt = random_ids(45, seed)
            result = turn(daemon, kind, prompt, start=not history)
            kept = len(history) - 1 if fate in ("in memory", "spilled") else 0
            assert parameter_of(result, "cached_tokens") == kept, (kind, fate)
            history += prompt
            models.assert_close(result.as_numpy("logits")[0], models.logits_of(references[kind], history)[-1])
            history += ids_of(result)
            models.assert_greedy(references[kind], history[:-6], history[-6:], 6)


@pytest.mark.process_size
def test_a_state_that_stays_on_disk_while_it_runs_gives_the_same_bits(start, tmp_path):
    # Its recurrent state is 60 MiB, as Qwen3.5-35B's is.
    heads = {"linear_num_value_heads": 8, "linear_key_head_dim": 256, "linear_value_head_dim": 256}
    types = {"num_hidden_layers": 31, "layer_types": ["linear_attention"] * 30 + ["full_attention"]}
    narrow = {"hidden_size": 12, "intermediate_size": 8, "linear_num_key_heads": 1}
    models.save(tmp_path / "models/m", hybrid("qwen3_5_text", **DELTA | heads | types | narrow))
    results = []
    for memory, spills in [("512MiB", False), ("100MiB", True)]:
        daemon = start("--models", tmp_path / "models", memory=memory)
        inputs = prompt_tensors(random_ids(40))
        results.append(daemon.infer("m", inputs, ["logits", "output_ids"], max_tokens=3, ignore_eos=True))
        assert (daemon.metric("ballast_memory_peak_bytes", device="disk") > 60 * MIB) == spills
    assert np.array_equal(*(result.as_numpy("logits") for result in results))
    assert ids_of(results[0]) == ids_of(results[1])


def words(count, seed):
    return " ".join(np.random.default_rng(seed).choice(["the", "dog", "ran", "x", "7", "far", "é"], count))


def message(role, count, seed):
    return {"role": role, "content": words(count, seed)}


class Agent:
    def __init__(self, daemon, folder):
        self.daemon = daemon
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "agent/tokenizer.json")
        )
        self.reference = models.reference(folder / "agent")

    def ids(self, messages, opens_reply=True):
        return self.tokenizer.apply_chat_template(
            messages, chat_template=TEMPLATE, add_generation_prompt=opens_reply, return_dict=False
        )

    def reused(self, messages, checked=False):
        request = {
            "model": "agent",
            "messages": messages,
            "max_tokens": 1,
            "logprobs": True,
            "top_logprobs": 5,
        }
        status, reply = chat.post(self.daemon, "/v1/chat/completions", request)
        assert status == 200, reply
        ids = self.ids(messages)
        assert reply["usage"]["prompt_tokens"] == len(ids)
        if checked:
            expected = torch.tensor(models.logits_of(self.reference, ids)[-1]).log_softmax(0).topk(5).values
            found = [
                each["logprob"] for each in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            ]
            models.assert_close(np.array(found), expected)
        assert self.daemon.metric("ballast_cache_bytes", cache="prefix") <= CACHE
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def blocks_of(self, messages):
        """The tokens in the whole blocks of these messages."""
        return len(self.ids(messages, opens_reply=False)) // 32 * 32


@pytest.fixture
def agent(start, folder):
    return Agent(start("--models", folder, "--activation-cache", CACHE), folder)


def test_the_next_turn_and_another_chat_reuse_all_their_whole_blocks(agent):
    system = message("system", 450, 0)
    first = [system, message("user", 250, 1)]
    assert agent.reused(first) == 0
    second = [*first, message("assistant", 30, 2), message("user", 30, 3)]
    assert agent.reused(second, checked=True) >= agent.blocks_of(first)
    assert agent.reused([system, message("user", 100, 4)], checked=True) >= agent.blocks_of([system]) > 512


def test_a_long_run_of_tool_calls_flushes_neither_other_chats_nor_its_own_beginning(agent):
    other = [message("system", 150, 9), message("user", 5, 8)]
    agent.reused(other)
    system = message("system", 200, 0)
    messages = asked = [system, message("user", 60, 1)]
    agent.reused(messages)
    for seed in range(12):
        before, messages = messages, [*messages, message("assistant", 10, seed), message("tool", 25, seed)]
        assert agent.reused(messages) >= agent.blocks_of(before)
    assert agent.daemon.metric("ballast_cache_evictions_total") > 0

    # The user's next message takes the reasoning out of all those replies.
    messages = [*messages, message("assistant", 10, 20), message("user", 10, 21)]
    assert agent.reused(messages, checked=True) >= agent.blocks_of(asked)
    assert agent.reused([system, message("user", 60, 22)]) >= agent.blocks_of([system])
    assert agent.reused([*other, message("assistant", 5, 7), message("user", 5, 6)]) >= agent.blocks_of(other)


def test_plain_prompts_reuse_all_that_they_share_once_two_have_parted(agent):
    common = random_ids(700)
    reused = [
        checked_reuse(agent.daemon, "agent", agent.reference, common + random_ids(400, seed))
        for seed in (1, 2, 3)
    ]
    assert reused[0] == 0
    assert reused[2] == 672


def test_a_long_answer_is_reused_by_the_prompt_that_repeats_it(agent):
    prompt = random_ids(100)
    answer = ids_of(agent.daemon.generate("agent", prompt, max_tokens=300, ignore_eos=True))
    assert checked_reuse(agent.daemon, "agent", agent.reference, prompt + answer + [5, 6]) == 384


def test_several_choices_agree_with_transformers(agent):
    prompt = random_ids(700)
    request = {"model": "agent", "prompt": prompt, "max_tokens": 1, "n": 3, "logprobs": 1}
    status, reply = chat.post(agent.daemon, "/v1/completions", request)
    assert status == 200, reply
    best = torch.tensor(models.logits_of(agent.reference, prompt)[-1]).log_softmax(0).max().item()
    found = [max(choice["logprobs"]["top_logprobs"][0].values()) for choice in reply["choices"]]
    models.assert_close(np.array(found), [best] * 3)
