"""GGUF files of the recurrent models, the hybrids and Gemma 4, against transformers."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import adapters, gguf_files, models
from tests.support.daemon import ids_of, refused
from tests.support.gguf_files import with_keys
from tests.support.hybrid_variants import (
    DELTA,
    GRANITE4,
    GRANITE4_EXPERTS,
    LFM2_EXPERTS,
    QWEN_EXPERTS,
    hybrid,
)
from tests.support.models import assert_close, logits_of, mamba, mamba2, random_ids, reference
from tests.support.variants import VARIANTS

NO_MTP = "--no-mtp"
GRANITE4_OPTIONS = {
    "attention_bias": True,
    "mamba_proj_bias": True,
    "mamba_conv_bias": False,
    "mamba_d_conv": 3,
}
# Each model, and the converter's flags. GGUF has no keys for some of the options in VARIANTS.
CASES = {
    "qwen3.5": (VARIANTS["qwen3.5"], NO_MTP),
    "qwen3.5-options": (VARIANTS["qwen3.5-options"], NO_MTP, "--fuse-qkv"),
    "qwen3.5-moe": (VARIANTS["qwen3.5-moe"], NO_MTP),
    "qwen3-next": (lambda: hybrid("qwen3_next", **DELTA | QWEN_EXPERTS), NO_MTP, "--fuse-gate-up-exps"),
    "gemma4-small": (VARIANTS["gemma4-small"],),
    "gemma4-experts": (VARIANTS["gemma4-experts"],),
    "gemma4-fused": (VARIANTS["gemma4-multimodal"], "--fuse-qkv"),
    "mamba": (mamba,),
    "mamba-options": (
        lambda: mamba(
            use_bias=True, use_conv_bias=False, conv_kernel=2, time_step_rank=7, layer_norm_epsilon=0.1
        ),
    ),
    "mamba2": (lambda: mamba2(layer_norm_epsilon=0.1),),
    "granite4": (VARIANTS["granite4"],),
    "granite4-experts": (lambda: hybrid("granitemoehybrid", **GRANITE4_EXPERTS | GRANITE4_OPTIONS),),
    "granite4-without-mamba": (
        lambda: hybrid(
            "granitemoehybrid",
            **GRANITE4 | {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"},
        ),
    ),
    "lfm2": (VARIANTS["lfm2"],),
    "lfm2-moe": (lambda: hybrid("lfm2_moe", **LFM2_EXPERTS, conv_L_cache=5),),
}


def save(folder, model):
    """Granite's converter knows only the names of layers that IBM publishes."""
    models.save(folder, model)
    if model.config.model_type == "granitemoehybrid":
        types = ["attention" if "full" in kind else "mamba" for kind in model.config.layer_types]
        models.edit_json(folder / "config.json", layer_types=types)
    return folder


def assert_matches(daemon, name, model, tolerance=torch.float32):
    for ids in (random_ids(length, seed=length) for length in (1, 5, 90)):
        assert_close(daemon.logits(name, ids), logits_of(model, ids)[-1], tolerance)
    models.assert_greedy(
        model, ids, ids_of(daemon.generate(name, ids, max_tokens=9, ignore_eos=True)), 9, tolerance
    )


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(shared, serve, tmp_path, case):
    make, *flags = CASES[case]
    folder = save(tmp_path / "model", make())
    assert_matches(
        shared, serve(gguf_files.convert(folder, tmp_path / "model.gguf", *flags)), reference(folder)
    )


def test_layers_that_predict_further_tokens_are_passed_over(shared, serve, tmp_path):
    model = VARIANTS["qwen3.5"]()
    path = save(tmp_path / "model", model) / "model.safetensors"
    weights = load_file(path)
    further = {
        name.replace("model.layers.1.", "mtp.layers.0."): value.clone()
        for name, value in weights.items()
        if name.startswith("model.layers.1.")
    }
    save_file(weights | further | {"mtp.fc.weight": torch.ones(78, 156)}, path)
    assert_matches(shared, serve(gguf_files.convert(path.parent, tmp_path / "model.gguf")), model)


def test_older_files_place_attention_by_an_interval(shared, serve, tmp_path):
    model = VARIANTS["qwen3.5-options"]()
    edit = with_keys({"{arch}.attention.recurrent_layers": None, "{arch}.full_attention_interval": 3})
    path = gguf_files.convert(save(tmp_path / "model", model), tmp_path / "model.gguf", NO_MTP, edit=edit)
    assert_matches(shared, serve(path), model)


def test_qwen35_opens_as_ollama_publishes_it(shared, serve, tmp_path):
    def edit(writer):
        with_keys({
            "{arch}.attention.recurrent_layers": None, "{arch}.attention.head_count_kv": [0, 1, 0, 0],
            "{arch}.ssm.v_head_reordered": True, "{arch}.rope.mrope_interleaved": True,
            "{arch}.mrope_sections": [2, 2, 1], "{arch}.vision.block_count": 1, "{arch}.image_token_id": 7,
        })(writer)  # fmt: skip
        writer.add_tensor("v.patch_embed.bias", np.ones(16, np.float32))
        writer.tensors[0] = {
            name.replace("ssm_dt.bias", "ssm_dt"): each for name, each in writer.tensors[0].items()
        }

    folder = save(tmp_path / "model", VARIANTS["qwen3.5-moe"]())
    path = gguf_files.convert(folder, tmp_path / "model.gguf", NO_MTP, edit=edit)
    assert_matches(shared, serve(path), reference(folder))


def test_older_files_of_qwen3_next_have_its_grouped_product(shared, serve, tmp_path):
    folder = save(tmp_path / "model", CASES["qwen3-next"][0]())
    model = reference(folder)

    def edit(writer):
        for layer in (0, 2, 3):
            del (
                writer.tensors[0][f"blk.{layer}.attn_qkv.weight"],
                writer.tensors[0][f"blk.{layer}.attn_gate.weight"],
            )
            weight = model.model.layers[layer].linear_attn.in_proj_qkvz.weight
            writer.add_tensor(f"blk.{layer}.ssm_in.weight", weight.detach().numpy())

    path = gguf_files.convert(folder, tmp_path / "model.gguf", NO_MTP, edit=edit)
    assert_matches(shared, serve(path), model)


@pytest.mark.parametrize(
    ("case", "targets"),
    [
        ("qwen3.5", ["in_proj_qkv", "in_proj_z", "in_proj_a", "out_proj"]),
        ("granite4", ["shared_mlp.input_linear", "q_proj", "in_proj"]),
    ],
)
def test_an_adapter_fits_weights_that_the_converter_has_moved(shared, serve, tmp_path, case, targets):
    make, *flags = CASES[case]
    folder = save(tmp_path / "model", make())
    base = serve(gguf_files.convert(folder, tmp_path / "model.gguf", *flags))
    adapted = adapters.adapt(reference(folder), target_modules=targets)
    adapted.save_pretrained(tmp_path / "adapter")
    assert_matches(shared, serve(tmp_path / "adapter", base=base), adapted)


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("mamba", "ssm.dt_b_c_rms", True),
        ("mamba", "ssm.inner_size", 107),
        ("qwen3.5", "ssm.group_count", 4),
        ("qwen3.5", "pooling_type", 3),
        ("lfm2", "attention.sliding_window", 30),
        ("lfm2", "attention.causal", False),
        ("lfm2", "attention.head_count_kv", [3, 1, 0]),
        ("lfm2-moe", "expert_gating_func", 1),
        ("gemma4-small", "rope.dimension_count_swa", 12),
        ("gemma4-small", "attention.sliding_window_pattern", [True] * 5),
    ],
)
def test_what_is_not_followed_is_refused_by_name(shared, tmp_path, case, key, value):
    make, *flags = CASES[case]
    edit = with_keys({"{arch}." + key: value})
    path = gguf_files.convert(save(tmp_path / "model", make()), tmp_path / "model.gguf", *flags, edit=edit)
    with refused("FAILED_PRECONDITION", key):
        shared.load("refused", path)
