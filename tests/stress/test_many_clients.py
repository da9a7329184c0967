"""32 clients on 8 models that total four times the budget."""

import collections
import concurrent.futures
import random
import threading

import numpy as np
import pytest
import torch
from tritonclient.utils import InferenceServerException

from tests.support import models
from tests.support.daemon import MIB, Daemon, ids_of, prompt_tensors, tensors

BUDGET = 168 * MIB
SHAPES = {
    "llama": {"num_hidden_layers": 10},  # Larger than the budget by itself.
    "mistral": {"model_type": "mistral", "sliding_window": 24, "num_hidden_layers": 4},
    "qwen2": {"model_type": "qwen2", "dtype": "float16", "num_hidden_layers": 4},
    "qwen3": {"model_type": "qwen3", "dtype": "float32", "num_hidden_layers": 1},
    "gpt2": {"model_type": "gpt2", "dtype": "float32", "num_hidden_layers": 3},
    "mamba": {"model_type": "mamba", "dtype": "float32", "num_hidden_layers": 5},
    "mamba2": {
        "model_type": "mamba2",
        "num_heads": 32,
        "n_groups": 1,
        "state_size": 32,
        "num_hidden_layers": 10,
    },
    "bert": {"model_type": "bert", "dtype": "float32", "num_hidden_layers": 3},
}
# The longer two share a block.
PROMPTS = [models.random_ids(3, 1), models.random_ids(18, 2), models.random_ids(35), models.random_ids(41)]
NEW_TOKENS = 3


def ask(daemon, name, prompt):
    if name == "bert":
        return daemon.infer(name, tensors(input_ids=[prompt])).as_numpy("embedding")[0], []
    result = daemon.infer(
        name, prompt_tensors(prompt), ["logits", "output_ids"], max_tokens=NEW_TOKENS, ignore_eos=True
    )
    return result.as_numpy("logits")[0], ids_of(result)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with models.synthesized(tmp_path_factory.mktemp("eight"), SHAPES, more_than=4 * BUDGET) as root:
        yield root


@pytest.fixture(scope="module")
def check(folder, tmp_path_factory):
    """Compares an answer with the same request's alone, with all the memory it wants and no cache."""
    with Daemon(
        "--models", folder, "--activation-cache", 0, memory="2GiB", state=tmp_path_factory.mktemp("state")
    ) as alone:
        expected = {(name, len(prompt)): ask(alone, name, prompt) for name in SHAPES for prompt in PROMPTS}

        def compare(name, prompt, answer):
            dtype = getattr(torch, SHAPES[name].get("dtype", "bfloat16"))
            (values, ids), (wanted_values, wanted_ids) = answer, expected[name, len(prompt)]
            models.assert_close(values, wanted_values, dtype)
            assert len(ids) == len(wanted_ids)
            # It may break a near tie the other way.
            for count in range(len(ids)) if ids != wanted_ids else []:
                logits = alone.logits(name, prompt + ids[:count])
                assert logits.max() - logits[ids[count]] <= models.TOLERANCE[dtype] * np.abs(logits).max()

        yield compare


def run_clients(daemon):
    """Every client goes on until each has had an answer to every prompt, so a starved model would hang it."""
    answers, served = [], collections.Counter()

    def client(number):
        name = list(SHAPES)[number % 8]
        while min(served[other] for other in range(32)) < len(PROMPTS):
            prompt = PROMPTS[(number // 8 + served[number]) % len(PROMPTS)]
            try:
                answers.append((name, prompt, ask(daemon, name, prompt)))
                served[number] += 1
            except InferenceServerException as error:
                if "is unloaded" not in error.message() or not daemon.unloads:
                    served.update(list(range(32)) * len(PROMPTS))
                    raise

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        list(pool.map(client, range(32)))
    return answers


def test_all_are_answered_as_they_would_be_alone_within_the_budget(start, folder, check):
    daemon = start("--models", folder, "--activation-cache", 0, memory=BUDGET)
    daemon.unloads = False
    for answer in run_clients(daemon):
        check(*answer)
    assert daemon.status("VmHWM") <= BUDGET
    assert daemon.metric("ballast_step_requests_total") > 1.5 * daemon.metric("ballast_steps_total")
    assert daemon.used("state") == daemon.used("activations") == 0


def test_the_same_with_the_caches_on_and_loads_unloads_and_evictions_mixed_in(start, folder, check):
    daemon = start("--models", folder, memory=BUDGET, drafts=True)
    daemon.unloads = True
    done, rng = threading.Event(), random.Random(0)

    def manage():
        calls = 0
        while not done.is_set() or calls < 12:
            name = rng.choice(list(SHAPES))
            [daemon.api.EvictModel, daemon.api.UnloadModel, daemon.api.ShowModel][calls % 3](model=name)
            daemon.load(name, offload=rng.choice([0, 0.5]))
            daemon.api.Trim(aggressive=calls % 4 == 0)
            calls += 1

    with concurrent.futures.ThreadPoolExecutor() as pool:
        manager = pool.submit(manage)
        try:
            answers = run_clients(daemon)
        finally:
            done.set()
        manager.result()
    for answer in answers:
        check(*answer)
    assert daemon.status("VmHWM") <= BUDGET
    for name in SHAPES:
        daemon.triton.unload_model(name)
    assert [daemon.used(purpose) for purpose in ("weights", "state", "cache", "metadata")] == [0] * 4
