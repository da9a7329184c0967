"""The work that the host gives the GPU for each token, with Llama-3-8B's layers."""

import collections
import itertools

import numpy as np
import pytest
import torch

from tests.cuda.null_gpus import GIB, counts_of, kernels_of
from tests.support import adapters, hollow_gguf, models
from tests.support.daemon import MIB
from tests.support.variants import VARIANTS

LAYERS = 2
FLAGS = ["--activation-cache", 0]


def load(daemon, folder, precision):
    if precision in ("int8", "int4"):
        daemon.load("model", models.hollow_llama3(folder / "model", LAYERS), quantize=precision)
    elif isinstance(precision, torch.dtype):
        daemon.load("model", models.hollow_llama3(folder / "model", LAYERS, precision))
    else:
        daemon.load("model", hollow_gguf.write(folder / "model.gguf", LAYERS, *precision))


def decoding_steps(daemon, sequences, model="model", prompt=(5, 6, 7), **parameters):
    """The events of some steps in the middle, in which all the sequences decode, each up to its result."""

    def generate():
        request = {
            "model": model,
            "tokens": {"ids": prompt},
            "max_tokens": 200,
            "ignore_eos": True,
        } | parameters
        with daemon.paused():
            calls = [daemon.api.Generate(**request) for _ in range(sequences)]
        for call in calls:
            collections.deque(call, 0)

    events = daemon.events_of(generate)
    ends = [
        at + 1 for at, event in enumerate(events) if event.kind == "wait" and events[at - 1].kind == "down"
    ]
    steps = [events[begin:end] for begin, end in itertools.pairwise(ends)]
    steps = steps[len(steps) // 2 :][:40]
    assert len(steps) == 40
    # A step that begins a block of state clears it, which is the scheduler's work.
    return [[event for event in step if "FillFunctor" not in event.detail] for step in steps]


PRECISIONS = [
    *models.TOLERANCE,
    "int8",
    "int4",
    ("Q4_K", "Q6_K"),
    ("Q5_K", "Q6_K"),
    ("Q4_0", "Q8_0"),
    ("MXFP4", "Q8_0"),
]


@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_a_decoded_token_takes_ten_launches_a_layer_and_one_wait(start, tmp_path, precision):
    daemon = start(*FLAGS, capacity=8 * GIB)
    load(daemon, tmp_path, precision)
    daemon.answer("model")
    for sequences in range(1, 9):
        for step in decoding_steps(daemon, sequences):
            kernels = kernels_of(step)
            assert len(kernels) <= 10 * LAYERS  # With the head's and the sampler's.
            assert sum("9Attention" in name for name in kernels) == LAYERS
            assert counts_of(step)["wait"] == 1
            assert [int(event.detail) for event in step if event.kind == "down"] == [8 * sequences]


def test_all_32_layers_go_as_a_few_graphs(start, tmp_path):
    daemon = start(*FLAGS, capacity=24 * GIB)
    daemon.load("model", models.hollow_llama3(tmp_path / "model", 32))
    daemon.answer("model")
    steps = decoding_steps(daemon, 1, temperature=0.7, top_k=40, repetition_penalty=1.1)
    assert {len(kernels_of(step)) for step in steps} == {7 * 32 + 4}
    calls = [counts["launch"] + counts["graph"] for counts in map(counts_of, steps)]
    assert np.median(calls) == 5
    assert all(int(event.detail) < 2048 for step in steps for event in step if event.kind == "down")


def test_attention_takes_one_launch_for_32_sequences(start, tmp_path):
    daemon = start(*FLAGS)
    load(daemon, tmp_path, torch.bfloat16)
    daemon.answer("model")
    for step in decoding_steps(daemon, 32):
        assert [int(event.detail) for event in step if event.kind == "down"] == [8 * 32]
        assert sum("9Attention" in name for name in kernels_of(step)) == LAYERS
        assert not any("CatArray" in name for name in kernels_of(step))
        assert counts_of(step)["wait"] == 1


def test_a_long_prompt_has_flash_attention_and_expands_each_weight_once_for_1024_tokens(start, tmp_path):
    daemon = start(*FLAGS)
    load(daemon, tmp_path, ("Q4_K", "Q6_K"))
    daemon.answer("model")
    short, long = (
        kernels_of(daemon.events_of(lambda length=length: daemon.answer("model", range(length), 1)))
        for length in (256, 2048)
    )
    assert sum("9Expansion" in name for name in long) == 2 * sum("9Expansion" in name for name in short) > 0
    assert sum("flash_fwd" in name and "combine" not in name for name in long) == 8 * LAYERS
    assert not any("fmha" in name or "triu" in name for name in long)


def test_launches_grow_neither_with_the_experts_that_are_chosen_nor_with_a_prompts_tokens(start, tmp_path):
    daemon = start(*FLAGS)
    for variant in ["mamba", "granite4", "qwen3-next"]:
        counts = set()
        for chosen, length in [(1, 100), (3, 200)]:
            model = VARIANTS[variant]()
            model.config.num_experts_per_tok = chosen
            daemon.load("model", models.save(tmp_path / f"{variant}-{chosen}", model), pinned=True)
            events = daemon.events_of(lambda length=length: daemon.answer("model", range(3, length), 3))
            counts.add(sum("FillFunctor" not in name for name in kernels_of(events)))
        assert len(counts) == 1, variant


def test_an_adapter_stays_on_the_gpu(start, zoo, tmp_path):
    daemon = start(*FLAGS, "--models", zoo)
    daemon.load("adapted", adapters.save(tmp_path / "adapter", zoo / "llama"), base="llama")
    plain, adapted = (counts_of(decoding_steps(daemon, 1, model)[0]) for model in ["llama", "adapted"])
    assert (adapted["up"], adapted["wait"]) == (plain["up"], 1)
    assert daemon.metric("ballast_model_resident_bytes", model="adapted", device="cuda:0") > 0


def test_spilled_state_passes_through_the_ring_with_a_wait_for_each_4_mib(start, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8, "head_dim": 128}
    daemon = start(*FLAGS, "--vram", "560MiB")
    daemon.load("model", models.hollow_llama3(tmp_path / "model", 16, **sizes), pinned=True)
    for step in decoding_steps(daemon, 1, prompt=range(2000)):
        sent = sum(int(event.detail) for event in step if event.kind == "up")
        assert sent > 32 * MIB
        assert counts_of(step)["wait"] <= sent / (3 * MIB) + 1
