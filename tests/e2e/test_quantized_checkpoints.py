"""Quantized safetensors are read where they lie, and what cannot be read is named."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import save_file

from tests.support import models
from tests.support.daemon import MIB, ids_of, prompt_tensors, refused
from tests.support.quantized_checkpoints import SIZES, Awq, Compressed, Fp8, Gptq, edit_tensors, named, save

FORMS = {
    "gptq": Gptq(),
    "act-order": Gptq(desc_act=True),
    "awq": Awq(),
    "packed": Compressed(
        "pack-quantized", {"num_bits": 4, "group_size": 32, "symmetric": False}, reorders=True
    ),
    "fp8": Fp8(),
}
UP = "model.layers.0.self_attn.q_proj"
EXPERT = "model.layers.1.mlp.experts.1.up_proj"


def large_checkpoint(folder):
    """GPTQ with act-order, of 272 MiB: two dense layers whose matrices have two slices, and two mixtures."""
    form, scale = Gptq(8, 128, desc_act=True), torch.tensor([-0.02, 0.02])
    config = transformers.Qwen3MoeConfig(
        vocab_size=models.VOCABULARY, hidden_size=1024, intermediate_size=9216, num_hidden_layers=4,
        num_attention_heads=8, num_key_value_heads=2, mlp_only_layers=[0, 2], num_experts=64,
        num_experts_per_tok=2, moe_intermediate_size=512,
    )  # fmt: skip
    config.quantization_config = form.config()
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.Qwen3MoeForCausalLM(config).state_dict()
    stored = {}
    for name, weight in weights.items():
        if weight.dim() == 3:
            gated = "gate_up" in name
            for expert in range(len(weight)):
                for part in ("gate_proj", "up_proj") if gated else ("down_proj",):
                    sizes = (1024, 512) if gated else (512, 1024)
                    stored |= named(f"{name.rpartition('.')[0]}.{expert}.{part}", form.random(*sizes, scale))
        elif "_proj" in name:
            stored |= named(name, form.random(*weight.shape[::-1], scale))
        else:
            stored[name] = torch.randn(weight.shape)
    save_file(stored, folder / "model.safetensors")
    return folder


@pytest.mark.process_size
def test_a_small_budget_gives_the_same_bits_and_writes_nothing(start, tmp_path):
    folder, answers = large_checkpoint(tmp_path / "models" / "m"), []
    assert (folder / "model.safetensors").stat().st_size > 3 * 88 * MIB
    flags = ("--models", folder.parent, "--activation-cache", 0)
    for memory, threads in (("512MiB", 2), ("88MiB", 1)):
        daemon = start(*flags, "--threads", threads, memory=memory, state=tmp_path / memory)
        before = {path for path in (tmp_path / memory).rglob("*") if path.is_file()}
        prompt = prompt_tensors(models.random_ids(20))
        result = daemon.infer("m", prompt, ["logits", "output_ids"], max_tokens=3, ignore_eos=True)
        answers.append((result.as_numpy("logits").tobytes(), ids_of(result)))
        assert {path for path in (tmp_path / memory).rglob("*") if path.is_file()} == before
    assert answers[0] == answers[1]
    (folder / "model.safetensors").unlink()


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    sizes = SIZES | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 96}
    return {
        name: save(tmp_path_factory.mktemp(name), models.llama("qwen3_moe", **sizes), form)[0]
        for name, form in FORMS.items()
    }


def with_weights(**changes):
    (group,) = FORMS["packed"].config()["config_groups"].values()
    return {"config_groups": {"group_0": group | {"weights": group["weights"] | changes}}}


# The checkpoint, the changes to its quantization_config, and words of the message.
SETTINGS = {
    "bitsandbytes": ("gptq", {"quant_method": "bitsandbytes"}, "bitsandbytes", "gptq, awq"),
    "no-method": ("gptq", {"quant_method": None}, "quant_method", "gptq, awq"),
    "three-bits": ("gptq", {"bits": 3}, "bits", "4 or 8"),
    "three-bits-somewhere": ("gptq", {"dynamic": {"+:.*up_proj": {"bits": 3}}}, "dynamic", "4 or 8"),
    "marlin": ("gptq", {"checkpoint_format": "marlin"}, "marlin", "gptq_v2"),
    "early-marlin": ("gptq", {"is_marlin_format": True}, "is_marlin_format"),
    "rotation": ("gptq", {"rotation": "hadamard"}, "rotation"),
    "no-group": ("gptq", {"group_size": 0}, "group_size"),
    "other-bits": ("gptq", {"bits": 8}, "q_proj.qweight", "[12, 96]", "[24, 96]"),
    "other-groups": ("gptq", {"group_size": 16}, "q_proj.scales", "[3, 96]", "[6, 96]"),
    "other-order": ("act-order", {"desc_act": False}, "q_proj.g_idx", "desc_act"),
    "other-method": ("fp8", {"quant_method": "awq"}, "q_proj.weight", "F8_E4M3"),
    "gemv": ("awq", {"version": "gemv"}, "gemv", "gemm"),
    "no-zeros": ("awq", {"zero_point": False}, "zero_point"),
    "nvfp4": ("packed", {"format": "nvfp4-pack-quantized"}, "nvfp4", "float-quantized"),
    "transforms": ("packed", {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
    "sparse": ("packed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    "two-bits": ("packed", with_weights(num_bits=2), "num_bits", "4 or 8"),
    "tensor-group": ("packed", with_weights(strategy="tensor_group"), "tensor_group", "channel"),
    "e5m2": ("fp8", {"fmt": "e5m2"}, "e5m2", "e4m3"),
    "one-sided-block": ("fp8", {"weight_block_size": [128]}, "weight_block_size"),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_settings_that_are_not_followed_are_named(shared, checkpoints, tmp_path, case):
    form, changes, *words = SETTINGS[case]
    folder = shutil.copytree(checkpoints[form], tmp_path / "m")
    models.edit_json(folder / "config.json", quantization_config=FORMS[form].config() | changes)
    with refused("FAILED_PRECONDITION", *words):
        shared.load(tmp_path.name, folder)


def without(name):
    return lambda stored: stored.pop(name)


def changed(name, change):
    return lambda stored: stored.update({name: change(stored.get(name))})


def one_value(value):
    return lambda tensor: tensor.index_fill(0, torch.tensor([95]), value)


def with_quantized_table(stored):
    stored["model.embed_tokens.weight_packed"] = stored.pop("model.embed_tokens.weight").int()


# The checkpoint, what happens to its tensors, and words of the message.
DAMAGE = {
    "no-scales": ("gptq", without(f"{UP}.scales"), f"{UP}.scales", "missing"),
    "no-zeros": ("awq", without(f"{EXPERT}.qzeros"), f"{EXPERT}.qzeros", "missing"),
    "no-order": ("act-order", without(f"{UP}.g_idx"), f"{UP}.g_idx", "missing"),
    "no-packed-order": ("packed", without(f"{UP}.weight_g_idx"), "weight_g_idx", "missing"),
    "no-packed-zeros": ("packed", without(f"{UP}.weight_zero_point"), "weight_zero_point", "missing"),
    "no-inverse": ("fp8", without(f"{UP}.weight_scale_inv"), "weight_scale_inv", "missing"),
    "past-the-groups": ("act-order", changed(f"{EXPERT}.g_idx", one_value(3)), EXPERT, "3 groups"),
    "before-the-groups": ("packed", changed(f"{UP}.weight_g_idx", one_value(-1)), "g_idx", "3 groups"),
    "short-zeros": ("gptq", changed(f"{UP}.qzeros", lambda zeros: zeros[:2]), "qzeros", "[2, 12]"),
    "whole-scales": ("awq", changed(f"{UP}.scales", torch.Tensor.int), "scales", "I32"),
    "a-bias": ("gptq", changed(f"{UP}.bias", lambda _: torch.ones(96)), f"{UP}.bias", "no place"),
    "twice": ("gptq", changed(f"{UP}.weight", lambda _: torch.ones(96, 96)), f"{UP}.weight", "qweight"),
    "odd-expert": ("gptq", changed(f"{EXPERT}.scales", torch.Tensor.float), EXPERT, "same scheme"),
    "table": ("packed", with_quantized_table, "embed_tokens", "linear layers"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_is_named(shared, checkpoints, tmp_path, case):
    form, change, *words = DAMAGE[case]
    folder = shutil.copytree(checkpoints[form], tmp_path / "m")
    edit_tensors(folder, change)
    with refused("FAILED_PRECONDITION", str(folder), *words):
        shared.load(tmp_path.name, folder)


def test_a_header_that_gives_a_plane_too_few_bytes_is_named(shared, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["gptq"], tmp_path / "m")
    edit_tensors(folder, changed(f"{UP}.qzeros", lambda zeros: zeros.to(torch.int16)))
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b'"I16"', b'"I32"', 1))
    with refused("FAILED_PRECONDITION", "qzeros", "72 bytes"):
        shared.load(tmp_path.name, folder)


def test_a_checkpoint_that_has_lost_its_settings_says_so(shared, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["gptq"], tmp_path / "m")
    models.edit_json(folder / "config.json", "quantization_config")
    with refused("FAILED_PRECONDITION", "qweight", "no quantization_config"):
        shared.load(tmp_path.name, folder)


@pytest.mark.parametrize("option", [{"quantize": "int4"}, {"dtype": "f16"}], ids=str)
def test_it_is_not_converted_again(shared, checkpoints, tmp_path, option):
    with refused("INVALID_ARGUMENT", *option):
        shared.load(tmp_path.name, checkpoints["awq"], **option)
