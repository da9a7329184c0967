"""Batches, preemption and long sequences."""

import concurrent.futures

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually, ids_of, prompt_tensors, refused
from tests.support.models import WIDE

BUDGET = 136 * MIB


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return models.synthesize(tmp_path_factory.mktemp("wide") / "wide", **WIDE).parent


def shared_steps(daemon):
    """How many steps had a second request, once a held one has been cancelled."""
    eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)
    return daemon.metric("ballast_step_requests_total") - daemon.metric("ballast_steps_total")


def together(calls):
    with concurrent.futures.ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def test_requests_join_a_running_batch_and_a_long_prompt_does_not_stop_it(start, zoo):
    daemon = start("--models", zoo)
    prompt = models.random_ids(2000)
    with daemon.reading(daemon.hold()):
        found = daemon.logits("endless", prompt)
    assert 4 <= shared_steps(daemon) <= 8  # The prompt takes 8, and shares each unless the reader is behind.
    models.assert_close(found, models.logits_of(models.reference(zoo / "endless"), prompt)[-1])


def test_encoder_requests_of_any_length_share_steps(start, zoo):
    daemon = start("--models", zoo, "--activation-cache", 0)
    prompts = [models.random_ids(1 + seed % 37, seed) for seed in range(30)]
    with daemon.paused():
        calls = [daemon.api.future("Embed", model="bert", tokens=[{"ids": prompt}]) for prompt in prompts]
    found = [call.result().embeddings[0].values for call in calls]
    assert daemon.metric("ballast_steps_total") < 15
    for prompt, embedding in zip(prompts, found, strict=True):
        models.assert_close(np.array(embedding), daemon.embed("bert", input_ids=[prompt])[0])


@pytest.mark.process_size
def test_a_sequence_whose_state_is_twice_the_budget_completes_within_it_bit_for_bit(start, wide, tmp_path):
    def answer(daemon):
        result = daemon.infer(
            "wide",
            prompt_tensors(models.random_ids(1030)),
            ["logits", "output_ids"],
            max_tokens=4,
            ignore_eos=True,
        )
        return result.as_numpy("logits").tolist(), ids_of(result)

    roomy, tight = (
        start("--models", wide, memory="1GiB"),
        start("--models", wide, memory=BUDGET, state=tmp_path / "tight"),
    )
    assert 1030 * tight.api.ShowModel(model="wide").details.state_bytes_per_token > 2 * BUDGET
    assert answer(tight) == answer(roomy)
    assert tight.status("VmHWM") <= BUDGET
    assert tight.metric("ballast_memory_peak_bytes", device="disk") > 1.8 * BUDGET
    assert roomy.metric("ballast_memory_peak_bytes", device="disk") == 0
    assert list((tmp_path / "tight/spill").iterdir()) == []


@pytest.mark.process_size
def test_what_fits_neither_memory_nor_disk_is_refused_or_if_open_ended_fails_when_it_gets_there(start, wide):
    daemon = start("--models", wide, "--disk", "32MiB", memory=BUDGET)
    with refused("RESOURCE_EXHAUSTED", "needs", "raise --disk", "raise --memory"):
        daemon.generate("wide", [3], max_tokens=1000)
    ids = []
    with refused("RESOURCE_EXHAUSTED", "outgrown memory and disk", "give max_tokens"):
        for reply in daemon.api.Generate(model="wide", tokens={"ids": [3]}, ignore_eos=True):
            ids += reply.ids
    assert 64 < len(ids) < 256


@pytest.mark.parametrize("disk", ["1GiB", "0"], ids=["spilled", "recomputed"])
@pytest.mark.process_size
def test_sequences_that_outgrow_memory_together_preempt_each_other_and_all_finish(start, tmp_path, disk):
    # 16 KiB a token: each expects 4 MiB, and ends with 24.
    folder = models.synthesize(tmp_path / "m/long", **WIDE | {"num_hidden_layers": 1})
    daemon = start("--models", folder.parent, "--disk", disk, "--activation-cache", 0, memory=BUDGET)
    prompts = [models.random_ids(5, seed) for seed in range(4)]
    results = together(
        [
            lambda prompt=prompt: daemon.generate("long", prompt, max_tokens=1200, ignore_eos=True)
            for prompt in prompts
        ]
    )
    assert daemon.metric("ballast_preemptions_total") > 0
    assert (daemon.metric("ballast_memory_peak_bytes", device="disk") > 0) == (disk != "0")
    reference = models.reference(folder)
    for prompt, result in zip(prompts, results, strict=True):
        models.assert_greedy(reference, prompt, ids_of(result), 1200)


def test_a_batch_shrinks_when_memory_is_short(start, tmp_path):
    # Each request's logits are 4 MiB.
    models.synthesize(
        tmp_path / "m/wordy",
        vocab_size=1 << 20,
        hidden_size=16,
        num_attention_heads=2,
        num_key_value_heads=2,
        intermediate_size=16,
    )
    (tmp_path / "m/wordy/tokenizer.json").unlink()
    sizes = []
    for memory in ("1GiB", BUDGET):
        daemon = start("--models", tmp_path / "m", "--preload", "wordy", memory=memory)
        with daemon.paused():
            calls = [
                daemon.api.Generate(model="wordy", tokens={"ids": [n]}, max_tokens=12, ignore_eos=True)
                for n in range(32)
            ]
        assert [len(list(call)) for call in calls] == [12] * 32
        sizes.append(daemon.api.GetMemory().devices[0].purposes[2].account.peak_bytes / (4 * MIB))
    assert sizes[0] > 20 > sizes[1] > 4


def test_a_deadline_ends_a_request_that_waits_for_room(start, wide):
    daemon = start("--models", wide, "--disk", "4GiB", memory=BUDGET)
    running = daemon.hold("wide", max_tokens=2000)
    with refused("DEADLINE_EXCEEDED"):
        list(daemon.api.Generate(model="wide", tokens={"ids": [4]}, max_tokens=2000, timeout=0.3))
    eventually(lambda: daemon.metric("ballast_requests_total", code="DEADLINE_EXCEEDED") == 1)
    running.cancel()
    assert shared_steps(daemon) == 0


def test_a_cancel_stops_a_step_that_is_paging(start, tmp_path):
    folder = models.synthesize(tmp_path / "m/large", num_hidden_layers=16, dtype="float16")
    daemon = start("--models", folder.parent, "--threads", 1, memory=BUDGET)
    call = daemon.api.Generate(model="large", tokens={"ids": models.random_ids(256)}, max_tokens=1)
    eventually(lambda: daemon.metric("ballast_paged_in_bytes_total") > 8 * MIB)
    call.cancel()
    eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)
    assert daemon.metric("ballast_paged_in_bytes_total") < (folder / "model.safetensors").stat().st_size * 0.9
    (folder / "model.safetensors").unlink()
