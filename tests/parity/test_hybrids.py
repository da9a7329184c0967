"""Hybrids as they are published, and in each form that they can be served in, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.parity.test_generators import assert_matches
from tests.parity.test_quantized import assert_logits
from tests.parity.test_tokenizer_settings import assert_ids_of, named, write
from tests.support import adapters, models
from tests.support.daemon import parameter_of, prompt_tensors, refused
from tests.support.hybrid_variants import (
    DELTA,
    GRANITE4,
    HYBRIDS,
    QWEN_EXPERTS,
    hybrid,
    qwen35_with_vision,
)
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import PROMPTS

IDS = models.random_ids(90)


def plainly(model):
    """transformers' grouped product of experts refuses awkward sizes."""
    model.set_experts_implementation("eager")
    return model


def add_tensors(folder, **tensors):
    file = folder / "model.safetensors"
    save_file(load_file(file) | tensors, file, metadata={"format": "pt"})


@pytest.mark.parametrize(
    ("family", "options", "stored"),
    [
        ("qwen3_5", {}, "mlp.gate_proj.weight"),
        ("qwen3_5_moe", {}, "mlp.experts.6.gate_proj.weight"),
        ("qwen3_5_moe", {"save_original_format": False}, "mlp.experts.gate_up_proj"),
    ],
    ids=["dense", "experts apart", "experts fused"],
)
def test_the_text_model_of_qwen35_as_it_is_published(shared, serve, tmp_path, family, options, stored):
    dense = family == "qwen3_5"
    model = qwen35_with_vision(family, tied=dense, **{} if dense else QWEN_EXPERTS)
    models.save(tmp_path, model, **options)
    add_tensors(tmp_path, **{"mtp.fc.weight": torch.ones(3, 5)})
    names = load_file(tmp_path / "model.safetensors").keys()
    assert f"model.language_model.layers.0.{stored}" in names
    assert any(name.startswith("model.visual.") for name in names)
    assert_logits(shared, serve(tmp_path), plainly(model), torch.float32)


@pytest.mark.parametrize("variant", ["qwen3-next", "lfm2-moe", "granite4-experts-rope"])
def test_experts_as_transformers_holds_them(shared, serve, tmp_path, variant):
    model = HYBRIDS[variant]()
    name = serve(models.save(tmp_path, model, save_original_format=False))
    models.assert_close(shared.logits(name, IDS), models.logits_of(plainly(model), IDS)[-1])


@pytest.mark.parametrize(
    ("variant", "dropped", "changes"),
    [
        ("lfm2", ["intermediate_size", "rope_parameters"], {"block_ff_dim": 301, "rope_theta": 1e6}),
        ("lfm2-options", ["layer_types", "tie_word_embeddings"], {"tie_embedding": False}),
        ("granite4", ["time_step_limit"], {"layer_types": GRANITE4["layer_types"], "mamba_d_head": "auto"}),
        ("qwen3.5-options", ["layer_types"], {"full_attention_interval": 3, "attn_output_gate": True}),
        ("qwen3-next", ["rope_parameters", "partial_rotary_factor"], {}),
    ],
)
def test_a_config_as_its_makers_write_it(shared, serve, tmp_path, variant, dropped, changes):
    model = HYBRIDS[variant]()
    models.edit_json(models.save(tmp_path, model) / "config.json", *dropped, **changes)
    models.assert_close(shared.logits(serve(tmp_path), IDS), models.logits_of(plainly(model), IDS)[-1])


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("qwen3.5", {"linear_num_key_heads": 4}),
        ("qwen3.5", {"hidden_act": "gelu"}),
        ("qwen3.5", {"attn_output_gate": False}),
        ("qwen3.5", {"linear_conv_kernel_dim": 9}),
        ("qwen3.5", {"layer_types": ["sliding_attention"] * 4}),
        ("lfm2", {"layer_types": ["conv"]}),
        ("lfm2", {"conv_L_cache": 1}),
        ("granite4", {"position_embedding_type": "alibi"}),
        ("granite4", {"mamba_n_heads": 5}),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(shared, tmp_path, variant, changes):
    models.edit_json(models.save(tmp_path, HYBRIDS[variant]()) / "config.json", **changes)
    with refused("FAILED_PRECONDITION", *changes):
        shared.load(tmp_path.name, tmp_path)


@pytest.mark.parametrize("settings", [{}, named("Qwen3_5Tokenizer"), named("Qwen2Tokenizer")], ids=str)
def test_qwen35s_tokenizer_keeps_marks_with_their_letters(shared, serve, tmp_path, settings):
    model = hybrid("qwen3_5_text", **DELTA, vocab_size=700)
    folder = write(models.save(tmp_path, model, tokenizer="llama3"), tokenizer_config=settings)
    tokenizer, name = transformers.AutoTokenizer.from_pretrained(folder), serve(folder)
    assert_ids_of(tokenizer, shared, name)
    text = "the x\u0301the \u0301the \u0928\u092e\u0938\u094d\u0924\u0947, q\u0301's"
    found = shared.infer(name, prompt_tensors(text), ["token_ids"]).as_numpy("token_ids")
    assert found[0].tolist() == tokenizer(text)["input_ids"]


def test_heads_of_the_published_size_give_the_same_bits_with_any_number_of_threads(start, tmp_path):
    model = hybrid("qwen3_5_text", **DELTA | {"linear_key_head_dim": 128, "linear_value_head_dim": 128})
    models.save(tmp_path / "models/m", model)
    one, three = (start("--models", tmp_path / "models", "--threads", threads) for threads in (1, 3))
    logits = one.logits("m", PROMPTS[-1])
    models.assert_close(logits, models.logits_of(model, PROMPTS[-1])[-1])
    assert np.array_equal(logits, three.logits("m", PROMPTS[-1]))


@pytest.mark.parametrize("variant", ["qwen3.5", "qwen3-next", "lfm2", "granite4"])
def test_int8_changes_nothing_in_weights_that_it_can_hold(shared, serve, tmp_path, variant):
    model = HYBRIDS[variant]()
    # These are left as they are, which shows that they are not converted.
    exact = ("conv1d.weight", "conv.conv.weight", "in_proj_a.weight", "in_proj_b.weight", "in_proj_ba.weight")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() >= 2 and not name.endswith(exact):
                levels = (weight * 256).round().clamp(-127, 127)
                levels[..., ::32] = 127 * (1 - 2 * (levels[..., ::32] < 0))
                weight.copy_(levels / 512)
    name = serve(models.save(tmp_path, model), quantize="int8")
    assert shared.api.ShowModel(model=name).details.dtype == "int8"
    assert_logits(shared, name, plainly(model), torch.float32)


@pytest.mark.parametrize("variant", ["qwen3.5", "lfm2-options", "granite4"])
def test_an_adapter_on_every_linear(shared, serve, tmp_path, variant):
    base = models.save(tmp_path / "base", HYBRIDS[variant]())
    # peft refuses Mamba's out_proj.
    targets = {"target_modules": ["in_proj", "q_proj", "input_linear"]} if variant == "granite4" else {}
    serve(base)
    name = serve(adapters.save(tmp_path / "adapter", base, **targets))
    assert_logits(shared, name, adapters.reference(tmp_path / "adapter", base), torch.float32)


@pytest.mark.parametrize("variant", ["qwen3.5", "lfm2", "granite4"])
def test_tuning_is_refused_by_the_familys_name(shared, serve, tmp_path, variant):
    model = HYBRIDS[variant]()
    name = serve(models.save(tmp_path, model, tokenizer="byte_level"))
    with refused("INVALID_ARGUMENT", model.config.model_type, "can be tuned"):
        adapters.tune(shared, name, [{"text": "the dog"}], output=tmp_path.name)


def test_a_granite4_that_is_all_attention_ignores_its_mamba_settings(shared, serve, tmp_path):
    settings = GRANITE4 | {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"}
    model = hybrid("granitemoehybrid", **settings)
    models.edit_json(models.save(tmp_path, model) / "config.json", mamba_n_heads=5)
    with torch.no_grad():
        expected = model(torch.tensor([IDS]), use_cache=False).logits[0, -1]
    models.assert_close(shared.logits(serve(tmp_path), IDS), expected)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with GpuDaemon(state=tmp_path_factory.mktemp("state"), gpus=[small_slices()]) as daemon:
        yield daemon


@pytest.mark.parametrize("variant", ["qwen3.5", "lfm2", "granite4"])
def test_a_gpu_computes_in_the_checkpoints_type(gpu, tmp_path, variant):
    gpu.load("model", models.save(tmp_path, HYBRIDS[variant](), torch.bfloat16), device="cuda:0")
    assert gpu.api.ShowModel(model="model").details.state_dtype == "bf16"
    assert_matches(gpu, "model", tmp_path, models.gpu_tolerance(tmp_path, torch.bfloat16, PROMPTS))


def test_a_gpus_chunks_survive_a_repeated_token_and_a_start_within_a_chunk(gpu, tmp_path):
    model = HYBRIDS["qwen3.5"]()
    gpu.load("model", models.save(tmp_path, model), device="cuda:0")
    history = []
    for prompt in [[7] * 75, [7] * 300 + IDS]:
        sequence = {"sequence_id": 3, "sequence_start": not history}
        result = gpu.infer("model", prompt_tensors(prompt), ["logits", "output_ids"], sequence, max_tokens=1)
        assert parameter_of(result, "cached_tokens") == max(len(history) - 1, 0)
        history += prompt
        models.assert_close(result.as_numpy("logits")[0], models.logits_of(model, history)[-1])
        history += result.as_numpy("output_ids")[0].tolist()


def test_a_gpus_snapshots_change_no_bits_and_serve_a_later_prompt(gpu, tmp_path):
    model, ids = HYBRIDS["qwen3.5"](), PROMPTS[-1]
    folder = models.save(tmp_path / "model", model)
    gpu.load("model", folder, device="cuda:0")
    with GpuDaemon("--activation-cache", 0, state=tmp_path / "state", gpus=[small_slices()]) as plain:
        plain.load("model", folder, device="cuda:0")
        assert np.array_equal(gpu.logits("model", ids), plain.logits("model", ids))
    result = gpu.infer("model", prompt_tensors(ids[:300] + IDS), ["logits"])
    assert parameter_of(result, "cached_tokens") == 288
    models.assert_close(result.as_numpy("logits")[0], models.logits_of(model, ids[:300] + IDS)[-1])
