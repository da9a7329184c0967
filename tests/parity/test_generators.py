import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import models
from tests.support.daemon import ids_of
from tests.support.models import assert_close, gpt2, llama, logits_of, mamba2, random_ids, reference
from tests.support.programs import run
from tests.support.variants import LLAMA3, PROMPTS, VARIANTS


def assert_matches(daemon, name, folder, dtype=torch.float32):
    model = reference(folder)
    for ids in PROMPTS:
        assert_close(daemon.logits(name, ids), logits_of(model, ids)[-1], dtype)

    models.assert_greedy(
        model, ids[:20], ids_of(daemon.generate(name, ids[:20], max_tokens=60, ignore_eos=True)), 60, dtype
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(shared, serve, tmp_path, variant):
    folder = models.save(tmp_path, VARIANTS[variant]())
    assert_matches(shared, serve(folder), folder)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "variant", ["llama-biases", "mistral-window", "qwen2", "qwen3", "gpt2", "mamba", "mamba2"]
)
def test_sharded_16_bit_checkpoints_match(shared, serve, tmp_path, variant, dtype):
    folder = models.save(tmp_path, VARIANTS[variant](), dtype, max_shard_size="60KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(shared, serve(folder), folder, dtype)


def test_f32_state_brings_a_bf16_checkpoint_within_the_f32_tolerance(start, tmp_path):
    folder = models.save(tmp_path / "m", llama(), torch.bfloat16)
    daemon = start("--matmul", "highway")
    daemon.load("m", folder, state_dtype="f32")
    assert_matches(daemon, "m", folder)


def test_matmul_aten_is_refused_with_what_to_use():
    result = run("ballastd", "--matmul", "aten")
    assert result.returncode != 0
    assert "use auto" in result.stderr


@pytest.mark.parametrize(
    "make",
    [lambda: llama(intermediate_size=30_011, num_hidden_layers=1), lambda: gpt2(n_inner=30_011, n_layer=1)],
    ids=["llama", "gpt2"],
)
def test_matrices_of_several_slices_match(shared, serve, tmp_path, make):
    folder = models.save(tmp_path, make())
    assert_matches(shared, serve(folder, offload=1), folder)


def test_a_config_as_transformers_4_wrote_it_gives_the_same_logits(shared, serve, tmp_path):
    new = models.save(tmp_path / "new", VARIANTS["llama3-rope"]())
    old = models.save(tmp_path / "old", VARIANTS["llama3-rope"]())
    models.edit_json(
        old / "config.json",
        "rope_parameters",
        "dtype",
        "head_dim",
        "mlp_bias",
        rope_theta=500,
        rope_scaling=LLAMA3,
        torch_dtype="float32",
    )
    assert np.array_equal(
        shared.logits(serve(old), random_ids(90)), shared.logits(serve(new), random_ids(90))
    )


def test_a_mamba2_config_with_a_bare_infinity_matches(shared, serve, tmp_path):
    models.edit_json(models.save(tmp_path, mamba2()) / "config.json", time_step_limit=[0.0, float("inf")])
    assert_matches(shared, serve(tmp_path), tmp_path)


def test_an_old_gpt2_checkpoint_with_no_prefix_and_unused_buffers_matches(shared, serve, tmp_path):
    folder = models.save(tmp_path, gpt2())
    weights = {
        name.removeprefix("transformer."): value
        for name, value in load_file(folder / "model.safetensors").items()
    }
    save_file(
        weights | {"h.0.attn.bias": torch.ones(1, 1, 7, 7, dtype=torch.uint8)}, folder / "model.safetensors"
    )
    assert_close(shared.logits(serve(folder), random_ids(9)), logits_of(gpt2(), random_ids(9))[-1])


def test_logits_do_not_depend_on_the_number_of_threads(start, zoo):
    one, three = (start("--models", zoo, "--threads", threads) for threads in (1, 3))
    for ids in PROMPTS:
        assert np.array_equal(one.logits("llama", ids), three.logits("llama", ids))
