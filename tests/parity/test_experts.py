"""Experts in each layout, type and tier, against transformers."""

import numpy as np
import pytest
import torch
from safetensors import safe_open

from tests.parity.test_quantized import ROUNDING, assert_logits
from tests.support import adapters, derived, models
from tests.support.daemon import refused
from tests.support.mixture_variants import MIXTURES
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import PROMPTS


def mixtral(count, chosen, width, **changes):
    sizes = {"num_local_experts": count, "num_experts_per_tok": chosen, "intermediate_size": width}
    return models.llama("mixtral", **sizes | changes)


def gpt_oss(count, chosen, width, **changes):
    sizes = {"num_local_experts": count, "num_experts_per_tok": chosen, "intermediate_size": width}
    rope = {"rope_type": "default", "rope_theta": 1e4}
    return models.llama("gpt_oss", rope_parameters=rope, **sizes | changes)


# How to make a model of each layout, and how to save it.
LAYOUTS = {
    "apart": (mixtral, {}),
    "stacked": (mixtral, {"save_original_format": False}),
    "transposed": (gpt_oss, {}),
}


def save(folder, layout, *sizes, dtype=torch.float32, **changes):
    make, options = LAYOUTS[layout]
    return models.save(folder, make(*sizes, **changes), dtype, **options)


def tensor_names(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return set(file.keys())


@pytest.mark.parametrize("variant", ["mixtral", "qwen3-moe", "granite-moe"])
def test_every_way_of_saving_gives_the_same_bits(shared, serve, tmp_path, variant):
    model = MIXTURES[variant]()
    published = models.save(tmp_path / "published", model)
    stacked = models.save(tmp_path / "stacked", model, save_original_format=False)
    sharded = models.save(tmp_path / "sharded", model, max_shard_size="50KB")
    assert tensor_names(published) != tensor_names(stacked)
    names = [serve(folder) for folder in (published, stacked, sharded)]
    for ids in PROMPTS[::2]:
        first, *others = [shared.logits(name, ids) for name in names]
        assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_experts_of_several_slices_match(shared, serve, tmp_path, layout):
    """Each is 19 MiB, which is more than the window that they pass through."""
    folder = save(tmp_path, layout, 3, 2, 21_011, num_hidden_layers=1)
    reference, streamed, kept = models.reference(folder), serve(folder, offload=1), serve(folder)
    for ids in PROMPTS[1:4]:
        found = shared.logits(streamed, ids)
        models.assert_close(found, models.logits_of(reference, ids)[-1])
        assert np.array_equal(found, shared.logits(kept, ids))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_16_bit_experts_match_and_can_be_converted_to(shared, serve, tmp_path, layout, dtype):
    saved = save(tmp_path / "saved", layout, 5, 2, 43, dtype=dtype)
    name = serve(saved, state_dtype="f32")
    assert_logits(shared, name, models.reference(saved), dtype)
    wide = save(tmp_path / "wide", layout, 5, 2, 43)
    converted = serve(wide, dtype=str(dtype).removeprefix("torch."), state_dtype="f32")
    assert np.array_equal(shared.logits(converted, PROMPTS[3]), shared.logits(name, PROMPTS[3]))


@pytest.mark.parametrize("bits", ROUNDING)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_quantized_experts_under_an_adapter_on_each_device(tmp_path, layout, bits):
    # Rounding activations to 8 bits would tip some choices of the router, so with int4 it has none to make.
    folder = save(tmp_path / "model", layout, 4, 4 if bits == 4 else 2, 43)
    adapter = adapters.save(tmp_path / "adapter", folder, target_modules=["q_proj", "v_proj", "o_proj"])
    with GpuDaemon("--threads", 1, state=tmp_path / "state", gpus=[small_slices()]) as daemon:
        for device, tolerance in [("cuda:0", torch.float32), ("cpu", ROUNDING[bits])]:
            daemon.load("model", folder, quantize=f"int{bits}", device=device, offload=0.2)
            daemon.load("adapted", adapter)
            reference = derived.reference(folder, tmp_path / "state", bits, on_cpu=device == "cpu")
            assert_logits(daemon, "model", reference, tolerance)
            assert_logits(daemon, "adapted", adapters.reference(adapter, reference), tolerance)


def test_tuning_a_mixture_is_refused(shared, serve, tmp_path):
    name = serve(models.save(tmp_path, MIXTURES["mixtral"](), tokenizer="byte_level"))
    with refused("INVALID_ARGUMENT", "mixtral", "backward pass"):
        adapters.tune(shared, name, adapters.lines([{"text": "A keel"}]), steps=1)
