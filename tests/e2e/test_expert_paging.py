"""Which experts are read and kept, and that no answer depends on it."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import models
from tests.support.daemon import MIB, ids_of, prompt_tensors, refused
from tests.support.mixture_variants import MIXTURES
from tests.support.simulated_gpus import GpuDaemon
from tests.support.variants import VARIANTS

LAYERS, EXPERTS, CHOSEN = 4, 64, 4
EXPERT_BYTES = 3 * 512 * 600 * 2  # Less than a page.
SHAPE = {
    "model_type": "qwen3_moe", "hidden_size": 512, "num_attention_heads": 8, "num_hidden_layers": LAYERS,
    "num_experts": EXPERTS, "num_experts_per_tok": CHOSEN, "moe_intermediate_size": 600,
}  # fmt: skip
UNCACHED = ("--activation-cache", 0)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with models.synthesized(tmp_path_factory.mktemp("large"), {"m": SHAPE}, 448 * MIB) as root:
        yield root / "m"


def answer(daemon, name, prompt, tokens=6):
    result = daemon.infer(
        name, prompt_tensors(prompt), ["logits", "output_ids"], max_tokens=tokens, ignore_eos=True
    )
    return result.as_numpy("logits").tobytes(), ids_of(result)


def paging(daemon, name, device="cpu"):
    (row,) = [row for row in daemon.api.GetMemory().models if (row.model, row.device) == (name, device)]
    return row


def layers_of(daemon, name):
    (model,) = [model for model in daemon.api.ListModels(layers=True).models if model.name == name]
    return model.layers


def offload_keeping_one(daemon, path, prompt, **options):
    """The `offload` that leaves room for one expert, found by bisection."""
    low, high = 0, 1
    while high - low > 1e-4:
        offload = (low + high) / 2
        daemon.load("m", path, offload=offload, **options)
        daemon.logits("m", prompt)
        kept = paging(daemon, "m", options["device"]).resident_experts
        if kept == 1:
            return offload
        low, high = (offload, high) if kept > 1 else (low, offload)
    pytest.fail("no offload keeps just one expert")


def bytes_read(daemon):
    """By read calls, as the kernel counts them."""
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{daemon.process.pid}/io").read_text())[1])


@pytest.mark.process_size
@pytest.mark.parametrize("page_cache", ["keep", "drop"])
def test_a_mixture_four_times_the_budget_gives_the_same_bits(start, large, page_cache):
    prompts = [models.random_ids(length) for length in (3, 300)]
    ample = start(*UNCACHED, "--models", large.parent, "--preload", "m", memory="1GiB")
    assert paging(ample, "m").resident_experts == LAYERS * EXPERTS
    tight = start(*UNCACHED, "--page-cache", page_cache, "--threads", 1, memory="112MiB")
    tight.load("m", large)
    for prompt in prompts:
        assert answer(tight, "m", prompt) == answer(ample, "m", prompt)
    assert paging(ample, "m").expert_misses == 0
    assert paging(tight, "m").resident_experts < LAYERS * EXPERTS / 4


@pytest.mark.parametrize("quantize", ["none", "int4"])
@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_room_for_one_expert_gives_the_same_bits_as_for_all(tmp_path, device, quantize):
    folder = models.save(tmp_path / "m", MIXTURES["qwen3-moe"]())
    prompts = [models.random_ids(length, seed=length) for length in (2, 40, 530, 650)]
    with GpuDaemon(*UNCACHED, "--threads", 2, state=tmp_path / "state") as daemon:

        def answers(**options):
            daemon.load("m", folder, device=device, quantize=quantize, **options)
            return [answer(daemon, "m", prompt) for prompt in prompts], paging(daemon, "m", device)

        expected, whole = answers(pinned=True)
        assert (whole.resident_experts, whole.expert_misses) == (whole.experts, 0)
        offload = offload_keeping_one(daemon, folder, prompts[1], device=device, quantize=quantize)
        found, one = answers(offload=offload)
        assert one.resident_experts == 1
        assert found == expected
        found, none = answers(offload=1)
        assert none.resident_experts == 0
        assert found == expected


def test_a_token_reads_only_the_experts_that_it_misses(start, large):
    daemon = start(*UNCACHED, memory="192MiB")
    daemon.load("m", large)
    answer(daemon, "m", [5], 4)
    before, read = paging(daemon, "m"), bytes_read(daemon)
    answer(daemon, "m", [7], 20)
    after, read = paging(daemon, "m"), bytes_read(daemon) - read
    hits, misses = after.expert_hits - before.expert_hits, after.expert_misses - before.expert_misses
    assert hits + misses == 20 * LAYERS * CHOSEN
    assert 0 < misses * EXPERT_BYTES <= read < 1.05 * misses * EXPERT_BYTES
    # So no dense weight was read again.
    assert after.paged_in_bytes - before.paged_in_bytes == misses * EXPERT_BYTES
    assert after.paged_in_bytes - after.evicted_bytes == after.resident_bytes


def test_the_experts_in_use_stay_and_give_way_to_a_lower_budget(start, large):
    # Its share is full from the start, so they must take others' places.
    daemon = start(*UNCACHED, "--models", large.parent, "--preload", "m", memory="256MiB")

    def misses():
        before = paging(daemon, "m").expert_misses
        answer(daemon, "m", [9], 3)
        return paging(daemon, "m").expert_misses - before

    assert misses() > 0
    assert misses() == 0
    kept = paging(daemon, "m").resident_experts
    daemon.api.SetBudget(budget_bytes=160 * MIB)
    assert 0 < paging(daemon, "m").resident_experts < kept
    for layer in layers_of(daemon, "m"):
        assert layer.bytes - layer.ram_bytes == (layer.experts - len(layer.ram_experts)) * EXPERT_BYTES
    daemon.triton.unload_model("m")
    assert daemon.used("weights") == daemon.used("staging") == 0


def test_a_prompt_reads_each_expert_once_where_there_is_room_for_a_long_step(start, tmp_path):
    daemon = start(*UNCACHED)
    daemon.load("m", models.save(tmp_path / "m", MIXTURES["mixtral"]()), offload=1)
    daemon.logits("m", models.random_ids(690))
    report = paging(daemon, "m")
    assert report.expert_misses == report.experts


@pytest.mark.parametrize(
    "variant", ["gemma4-experts", "gpt-oss", "qwen3.5-moe", "qwen3-next", "lfm2-moe", "granite4-experts-rope"]
)
def test_a_long_step_gives_the_same_bits_beside_windows_and_recurrent_layers(start, tmp_path, variant):
    daemon, folder = start(*UNCACHED), models.save(tmp_path / "m", VARIANTS[variant]())
    daemon.load("short", folder, pinned=True)
    daemon.load("long", folder, offload=1)
    for length in (520, 650):  # The first ends in a few tokens that have a step of their own.
        prompt = models.random_ids(length)
        assert answer(daemon, "long", prompt) == answer(daemon, "short", prompt)
    assert paging(daemon, "long").expert_misses < paging(daemon, "short").expert_hits


def test_the_resident_option_keeps_a_layers_experts(start, tmp_path):
    daemon = start()
    folder = models.save(tmp_path / "m", MIXTURES["mixtral"]())
    daemon.load("m", folder, offload=1, resident="model.layers.1.*")
    ids = models.random_ids(50)
    models.assert_close(daemon.logits("m", ids), models.logits_of(models.reference(folder), ids)[-1])
    daemon.api.Trim(aggressive=True)
    assert [len(layer.ram_experts) for layer in layers_of(daemon, "m")] == [0, 5, 0, 0]


def test_a_gpu_keeps_what_fits_and_the_host_the_next_hottest(tmp_path, large):
    prompt = models.random_ids(20)
    with GpuDaemon(*UNCACHED, state=tmp_path / "ample", gpus=[{"capacity": 1024 * MIB}]) as daemon:
        daemon.load("m", large)
        expected = answer(daemon, "m", prompt)
        assert not any(layer.ram_experts for layer in layers_of(daemon, "m"))
    with GpuDaemon(*UNCACHED, "--vram", "128MiB", state=tmp_path / "tight") as daemon:
        daemon.load("m", large)
        assert answer(daemon, "m", prompt) == expected
        layers = layers_of(daemon, "m")
        for layer in layers:
            assert layer.bytes - layer.gpu_bytes == (layer.experts - len(layer.gpu_experts)) * EXPERT_BYTES
        assert 0 < sum(len(layer.gpu_experts) for layer in layers) < LAYERS * EXPERTS / 3
        assert any(layer.ram_experts for layer in layers)
        daemon.triton.unload_model("m")
        assert daemon.on_gpu("weights") == 0


DAMAGED = "model.layers.1.block_sparse_moe.experts.3.w3.weight"
DAMAGES = {
    "is missing": lambda tensors: tensors.pop(DAMAGED),
    "has shape": lambda tensors: tensors.update({DAMAGED: tensors[DAMAGED][1:]}),
    "has dtype F16": lambda tensors: tensors.update({DAMAGED: tensors[DAMAGED].half()}),
}


def damaged_mixtral(folder, damage):
    path = models.save(folder, MIXTURES["mixtral"]()) / "model.safetensors"
    tensors = load_file(path)
    damage(tensors)
    save_file(tensors, path)
    return folder


@pytest.mark.parametrize("problem", DAMAGES)
def test_an_expert_that_does_not_fit_is_named(shared, tmp_path, problem):
    with refused("FAILED_PRECONDITION", DAMAGED, problem):
        shared.load("unfit", damaged_mixtral(tmp_path, DAMAGES[problem]))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_an_expert_with_damaged_values_is_named_and_harms_no_other_model(tmp_path, device):
    folder = damaged_mixtral(tmp_path / "damaged", lambda tensors: tensors[DAMAGED][7].fill_(torch.nan))
    prompt = models.random_ids(60)
    with GpuDaemon(*UNCACHED, state=tmp_path / "state") as daemon:
        daemon.load("sound", models.save(tmp_path / "sound", MIXTURES["mixtral"]()), device=device)
        expected = daemon.logits("sound", prompt)
        daemon.load("damaged", folder, device=device)
        with refused("FAILED_PRECONDITION", "expert 3 of layer 1", "damaged"):
            daemon.logits("damaged", prompt)
        with refused("FAILED_PRECONDITION", "expert 3 of tensor 'model.layers.1."):
            daemon.load("quantized", folder, quantize="int8")
        assert np.array_equal(daemon.logits("sound", prompt), expected)


def test_a_file_that_is_cut_short_under_a_generation_fails_that_alone(start, tmp_path):
    daemon = start(*UNCACHED)
    daemon.load("sound", models.save(tmp_path / "sound", MIXTURES["mixtral"]()))
    expected = daemon.logits("sound", [4, 5])
    path = models.save(tmp_path / "cut", models.llama("mixtral", max_position_embeddings=200_000))
    daemon.load("cut", path, offload=1)
    call = daemon.hold("cut")
    os.truncate(path / "model.safetensors", 4096)
    with refused("FAILED_PRECONDITION", "model.safetensors"):
        list(call)
    assert np.array_equal(daemon.logits("sound", [4, 5]), expected)
