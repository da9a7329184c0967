"""The budget is the whole process, costs time and never answers, and is given back."""

import concurrent.futures
import ctypes
import mmap
import os
import re
import subprocess

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually, ids_of, parameter_of, refused
from tests.support.programs import run

BUDGET = 168 * MIB
PROMPT = models.random_ids(40)
GENERATORS = ["llama", "qwen", "gpt2"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Models that together are four times the budget. The first is larger than it alone."""
    shapes = {
        "llama": {"num_hidden_layers": 14, "vocab_size": 20_000},
        "qwen": {"model_type": "qwen2", "dtype": "float16", "num_hidden_layers": 7},
        "gpt2": {"model_type": "gpt2", "dtype": "float32", "num_hidden_layers": 5},
        "bert": {"model_type": "bert", "dtype": "float32", "num_hidden_layers": 3},
    }
    with models.synthesized(tmp_path_factory.mktemp("large"), shapes, more_than=4 * BUDGET) as folder:
        yield folder


def answers(daemon):
    """Every model in turn, with a prompt of one step and one of two."""
    found = []
    for prompt in (PROMPT, models.random_ids(270, seed=1)):
        found += [daemon.logits(name, prompt) for name in GENERATORS]
        found += [daemon.embed("bert", input_ids=[prompt])]
    return found + [
        ids_of(daemon.generate(name, PROMPT[:3], max_tokens=4, temperature=1.0, seed=5))
        for name in GENERATORS
    ]


def least_budget(state):
    result = run("ballastd", "--memory", "20MiB", "--listen", "127.0.0.1:0", "--state-dir", state)
    assert result.returncode == 1
    assert "under the floor" in result.stderr
    return int(re.search(r"use --memory (\d+)MiB", result.stderr)[1]) * MIB


@pytest.mark.process_size
def test_models_four_times_the_budget_take_turns_within_it_and_answer_bit_for_bit_the_same(start, large):
    expected = answers(start("--models", large, memory="2GiB"))
    for page_cache in ("keep", "drop"):
        daemon = start("--models", large, "--page-cache", page_cache, memory=BUDGET)
        for found, wanted in zip(answers(daemon), expected, strict=True):
            assert np.array_equal(found, wanted)
        assert BUDGET * 0.8 < daemon.status("VmHWM") <= BUDGET
        assert daemon.metric("ballast_evicted_bytes_total") > 4 * BUDGET


def test_the_budget_that_a_refusal_names_is_enough_for_a_model_of_any_size(start, large, tmp_path):
    daemon = start("--models", large, memory=least_budget(tmp_path / "refused"))
    assert len(ids_of(daemon.generate("llama", PROMPT[:8], max_tokens=2))) == 2
    assert daemon.status("VmHWM") <= daemon.budget


@pytest.mark.process_size
def test_concurrent_requests_wait_for_room_and_all_succeed(start, tmp_path):
    # Each sequence's state is about 30 MiB.
    models.synthesize(
        tmp_path / "m/wide",
        hidden_size=64,
        num_attention_heads=8,
        num_key_value_heads=8,
        head_dim=512,
        intermediate_size=64,
        dtype="float32",
    )
    daemon = start("--models", tmp_path / "m", memory=BUDGET)
    prompts = [models.random_ids(450, seed) for seed in range(12)]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda prompt: daemon.logits("wide", prompt), prompts))
    for prompt, found in zip(prompts[:3], together, strict=False):
        models.assert_close(found, daemon.logits("wide", prompt))
    assert daemon.status("VmHWM") <= BUDGET


@pytest.mark.process_size
def test_a_hundred_cycles_of_load_infer_and_unload_give_everything_back(start, tmp_path):
    folder = models.synthesize(tmp_path / "m", vocab_size=30_000, hidden_size=256, intermediate_size=1000)
    daemon = start()
    resident = []
    for _ in range(100):
        daemon.load("m", folder)
        daemon.generate("m", "some text", max_tokens=2)
        assert daemon.used("weights") > 15 * MIB
        daemon.triton.unload_model("m")
        resident.append(daemon.status("VmRSS"))
    for purpose in ("weights", "metadata", "state", "activations", "cache"):
        assert daemon.used(purpose) == 0
    assert abs(resident[-1] - resident[0]) <= 10 * MIB
    assert not [
        path
        for path in os.scandir(f"/proc/{daemon.process.pid}/fd")
        if "safetensors" in os.path.realpath(path)
    ]


@pytest.mark.process_size
def test_a_request_that_can_never_fit_is_refused_with_the_figures(start, tmp_path):
    models.synthesize(tmp_path / "m/bert", model_type="bert", hidden_size=512, intermediate_size=64)
    daemon = start("--models", tmp_path / "m", memory=BUDGET)
    with refused("RESOURCE_EXHAUSTED", "needs", "budget of 168.0 MiB", "raise --memory"):
        daemon.embed("bert", "last_hidden_state", input_ids=np.ones((400, 500), np.int64))
    assert daemon.embed("bert", input_ids=[PROMPT]).shape == (1, 512)


def test_offload_resident_and_pinned_decide_what_stays(start, large):
    daemon = start("--models", large, memory="640MiB")

    def resident(name):
        return daemon.metric("ballast_model_resident_bytes", model=name)

    expected = daemon.logits("qwen", PROMPT)
    whole = resident("qwen")
    for offload in (0.5, 1):
        daemon.triton.unload_model("qwen")
        daemon.load("qwen", offload=offload)
        assert np.array_equal(daemon.logits("qwen", PROMPT), expected)
        assert resident("qwen") == pytest.approx(whole * (1 - offload), abs=4 * MIB)

    daemon.load("qwen", resident=["*.layers.0.mlp.*"])
    daemon.load("bert", pinned=True)
    pinned = resident("bert")
    assert pinned >= (large / "bert/model.safetensors").stat().st_size - 2 * MIB
    daemon.generate("llama", PROMPT, max_tokens=4)
    assert resident("bert") == pinned
    assert 3 * 1024 * 4500 * 2 <= resident("qwen") < 40 * MIB

    with refused("RESOURCE_EXHAUSTED", "pinned weights of 'llama'", "raise --memory"):
        daemon.load("llama", pinned=True)
    assert np.array_equal(daemon.logits("qwen", PROMPT), expected)


def test_an_idle_model_is_evicted_after_its_timeout_and_still_served(start, zoo):
    daemon, name = start(), "idle"
    daemon.load(name, zoo / "llama", idle_timeout="50ms")
    eventually(lambda: daemon.state_of(name) == "AVAILABLE")
    assert daemon.metric("ballast_model_resident_bytes", model=name) == 0
    assert parameter_of(daemon.generate(name, PROMPT, max_tokens=1), "prompt_tokens") == 40


@pytest.mark.parametrize("page_cache", ["keep", "drop"])
def test_evicted_weights_leave_the_kernels_cache_only_if_asked(start, large, page_cache):
    path = large / "qwen/model.safetensors"
    if (
        subprocess.run(["stat", "-f", "-c", "%T", path], capture_output=True, text=True).stdout.strip()
        == "tmpfs"
    ):
        pytest.skip("the temporary folder lives in the kernel's cache")
    daemon = start("--models", large, "--page-cache", page_cache, memory=BUDGET)
    daemon.logits("qwen", PROMPT)
    daemon.api.EvictModel(model="qwen")
    assert (cached_share(path) > 0.8) if page_cache == "keep" else (cached_share(path) < 0.1)


def cached_share(path):
    """From mincore(2)."""
    mapping = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapping.size // mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mincore(
            ctypes.c_void_p(mapping.ctypes.data),
            ctypes.c_size_t(mapping.size),
            ctypes.c_void_p(pages.ctypes.data),
        )
        == 0
    )
    return (pages & 1).mean()
