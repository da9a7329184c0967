"""Every family through the device tier and ATen, on a simulated GPU."""

import numpy as np
import pytest
import torch
import transformers

from tests.parity.test_generators import assert_matches, assert_matches_from_a_prefix_and_in_a_batch
from tests.support import models
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import PROMPTS, VARIANTS


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with GpuDaemon(state=tmp_path_factory.mktemp("state"), gpus=[small_slices(), {"no_bf16": 1}]) as daemon:
        yield daemon


@pytest.mark.parametrize("variant", VARIANTS)
def test_streamed_generators_match_transformers(gpu, tmp_path, variant):
    gpu.load("model", models.save(tmp_path, VARIANTS[variant]()), device="cuda:0", offload=0.8)
    assert_matches(gpu, "model", tmp_path)
    assert_matches_from_a_prefix_and_in_a_batch(gpu, "model", tmp_path)
    assert gpu.api.ShowModel(model="model").model.device == "cuda:0"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("variant", ["llama", "gpt2", "mamba", "mamba2", "gemma4-small"])
def test_half_precision(gpu, tmp_path, variant, dtype):
    gpu.load("model", models.save(tmp_path, VARIANTS[variant](), dtype), device="cuda:0")
    assert_matches(gpu, "model", tmp_path, models.gpu_tolerance(tmp_path, dtype, PROMPTS))


def test_a_gpu_whose_attention_has_no_bf16(gpu, tmp_path):
    gpu.load("model", models.save(tmp_path, models.llama(head_dim=32), torch.bfloat16), device="cuda:1")
    assert_matches(gpu, "model", tmp_path, models.gpu_tolerance(tmp_path, torch.bfloat16, PROMPTS))


def test_state_in_another_precision(gpu, tmp_path):
    gpu.load("model", models.save(tmp_path, models.llama()), device="cuda:0", state_dtype="f16")
    assert_matches(gpu, "model", tmp_path, torch.float16)


@pytest.mark.parametrize("dtype", models.TOLERANCE, ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_encoders_match_transformers(gpu, tmp_path, dtype, rows):
    gpu.load("model", models.save(tmp_path, models.bert(), dtype), device="cuda:0", offload=1)
    ids = np.array([models.random_ids(41, seed) for seed in range(rows)])
    mask = np.ones_like(ids)
    mask[1:, 5:9] = 0
    with torch.no_grad():
        expected = models.reference(tmp_path, transformers.AutoModel)(torch.tensor(ids), torch.tensor(mask))
    found = gpu.embed("model", "last_hidden_state", input_ids=ids, attention_mask=mask)
    models.assert_close(found, expected.last_hidden_state, dtype)
