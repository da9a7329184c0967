"""Converted weights, against transformers computing with the same values."""

import numpy as np
import pytest
import torch
import transformers

from tests.parity.test_generators import assert_matches
from tests.support import adapters, derived, models
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import PROMPTS, VARIANTS

# With int4 weights, the CPU rounds activations to 8 bits, and one near a tie may go the other way.
ROUNDING = {8: torch.float32, 4: torch.bfloat16}


def assert_logits(daemon, name, reference, tolerance):
    for ids in PROMPTS:
        models.assert_close(daemon.logits(name, ids), models.logits_of(reference, ids)[-1], tolerance)


@pytest.mark.parametrize("bits", ROUNDING)
@pytest.mark.parametrize("variant", ["llama", "llama-biases", "qwen3", "gpt2", "mamba2"])
def test_quantized_generators(start, tmp_path, variant, bits):
    folder, daemon = models.save(tmp_path / "model", VARIANTS[variant]()), start(state=tmp_path / "state")
    daemon.load("model", folder, quantize=f"int{bits}")
    assert daemon.api.ShowModel(model="model").details.dtype == f"int{bits}"
    assert_logits(
        daemon, "model", derived.reference(folder, tmp_path / "state", bits, on_cpu=True), ROUNDING[bits]
    )


@pytest.mark.parametrize("bits", ROUNDING)
@pytest.mark.parametrize("variant", ["llama", "gpt2"])
def test_on_a_gpu_and_under_an_adapter(tmp_path, variant, bits):
    folder = models.save(tmp_path / "model", VARIANTS[variant]())
    with GpuDaemon(state=tmp_path / "state", gpus=[small_slices()]) as daemon:
        for device, tolerance in [("cuda:0", torch.float32), ("cpu", ROUNDING[bits])]:
            daemon.load("model", folder, quantize=f"int{bits}", device=device, offload=0.5)
            daemon.load("adapted", adapters.save(tmp_path / device, folder))
            reference = derived.reference(folder, tmp_path / "state", bits, on_cpu=device == "cpu")
            assert_logits(daemon, "model", reference, tolerance)
            assert_logits(daemon, "adapted", adapters.reference(tmp_path / device, reference), tolerance)
        (file,) = (tmp_path / "state/derived").iterdir()
        moved = daemon.metric("ballast_paged_in_bytes_total", model="model", device="cuda:0")
        assert 0 < moved < 10 * file.stat().st_size


@pytest.mark.parametrize("given", models.TOLERANCE, ids=str)
@pytest.mark.parametrize("wanted", models.TOLERANCE, ids=str)
def test_another_dtype_is_the_same_as_a_checkpoint_of_it(shared, serve, tmp_path, given, wanted):
    model = models.llama(tie_word_embeddings=True)
    converted = serve(models.save(tmp_path / "given", model, given), dtype=str(wanted).removeprefix("torch."))
    saved = serve(models.save(tmp_path / "wanted", model, wanted))
    assert_matches(shared, converted, tmp_path / "wanted", wanted)
    assert np.array_equal(shared.logits(converted, PROMPTS[1]), shared.logits(saved, PROMPTS[1]))


def test_a_quantized_encoder(shared, serve, tmp_path):
    name, ids = serve(models.save(tmp_path, models.bert()), quantize="int8"), [models.random_ids(41)]
    with torch.no_grad():
        expected = models.reference(tmp_path, transformers.AutoModel)(torch.tensor(ids)).last_hidden_state
    models.assert_close(shared.embed(name, "last_hidden_state", input_ids=ids), expected, torch.bfloat16)
