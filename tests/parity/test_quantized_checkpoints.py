"""Quantized safetensors, against transformers on the weights that each form's makers unpack."""

import json

import pytest
import torch
import transformers

from tests.parity.test_tuning import assert_gradients
from tests.support import adapters, models
from tests.support.attention_variants import gpt_oss, multimodal_gemma3, phi3
from tests.support.daemon import ids_of
from tests.support.models import assert_close, logits_of, random_ids
from tests.support.quantized_checkpoints import (
    LINEARS,
    SIZES,
    AutoGptq,
    Awq,
    Compressed,
    Fp8,
    Gptq,
    Mxfp4,
    edit_tensors,
    save,
)
from tests.support.simulated_gpus import GpuDaemon

PACKED, INTEGERS, FLOATS = "pack-quantized", "int-quantized", "float-quantized"
INT4 = {"num_bits": 4, "group_size": 32}
CHANNEL = {"strategy": "channel"}
ZEROS = {"symmetric": False}
WITH_HEAD = f"{LINEARS}|lm_head"
PROMPT = random_ids(45)


def dense(**changes):
    return models.llama(**SIZES | changes)


def awkward():
    """No size is a multiple of a word, a vector or a block."""
    return models.llama(num_hidden_layers=2)


def mixture(family="qwen3_moe"):
    if family == "qwen3_moe":
        return dense(family=family, num_experts=3, num_experts_per_tok=2, moe_intermediate_size=96)
    return dense(family=family, num_local_experts=3, num_experts_per_tok=2, intermediate_size=96)


def two_groups():
    narrow, wide = Compressed(PACKED, INT4 | ZEROS), Compressed(FLOATS, CHANNEL | {"type": "float"})
    config = narrow.config() | {"format": "mixed-precision", "ignore": ["lm_head", "re:.*k_proj"]}
    config["config_groups"] = {
        target: form.config()["config_groups"]["group_0"]
        | {"targets": [f"re:.*{target}.*"], "format": form.format}
        for target, form in (("mlp", narrow), ("self_attn", wide))
    }
    return {"forms": {"k_proj": None, "mlp": narrow, LINEARS: wide}, "config": config}


def overridden():
    dynamic = {"-:.*k_proj": {}, "+:.*down_proj": {"bits": 8, "group_size": 48}}
    forms = {"k_proj": None, "down_proj": Gptq(8, 48), LINEARS: Gptq()}
    return {"forms": forms, "config": Gptq().config() | {"dynamic": dynamic}}


# A model, and its form or the arguments of save().
CASES = {
    "gptq-by-autogptq": (dense, AutoGptq()),
    "gptq-act-order": (lambda: dense(attention_bias=True), Gptq(desc_act=True, group_size=64)),
    "gptq-v2-last-group-short": (dense, Gptq(group_size=64, checkpoint_format="gptq_v2")),
    "gptq-one-group": (dense, Gptq(group_size=-1, sym=True)),
    "gptq-groups-split-words": (dense, Gptq(group_size=12)),
    "gptq-8-with-head": (lambda: dense(vocab_size=620), {"forms": {WITH_HEAD: Gptq(8, desc_act=True)}}),
    "gptq-overridden": (dense, overridden()),
    "gptq-gpt2": (lambda: models.gpt2(n_embd=80, n_layer=2), {"forms": Gptq(), "transposed": True}),
    "gptq-mixture": (mixture, Gptq()),
    "gptq-mixtral-act-order": (lambda: mixture("mixtral"), Gptq(desc_act=True)),
    "awq-with-head": (lambda: dense(vocab_size=616), {"forms": {WITH_HEAD: Awq(12)}}),
    "awq-phi3": (lambda: phi3(**SIZES), Awq(-1)),
    "awq-mixture": (mixture, Awq()),
    "packed-int4": (dense, Compressed(PACKED, INT4)),
    "packed-int4-zeros": (
        awkward,
        {"forms": {WITH_HEAD: Compressed(PACKED, {"num_bits": 4} | CHANNEL | ZEROS)}},
    ),
    "packed-int4-act-order": (dense, Compressed(PACKED, INT4 | ZEROS, reorders=True)),
    "packed-int4-odd-groups": (dense, Compressed(PACKED, INT4 | {"group_size": 12}, torch.float16)),
    "packed-int8": (awkward, Compressed(PACKED, CHANNEL, torch.float16)),
    "packed-int8-zeros": (dense, Compressed(PACKED, {"group_size": 48} | ZEROS, torch.float32)),
    "packed-int4-tensor-zeros": (awkward, Compressed(PACKED, {"num_bits": 4} | ZEROS)),
    "packed-int4-mixture": (mixture, Compressed(PACKED, INT4 | ZEROS)),
    "packed-int4-stacked": (lambda: mixture("granitemoe"), Compressed(PACKED, INT4 | ZEROS)),
    "int8": (awkward, Compressed(INTEGERS, CHANNEL | ZEROS)),
    "float-tensor": (mixture, Compressed(FLOATS, {"type": "float"}, torch.float32)),
    "float-blocks": (
        awkward,
        Compressed(FLOATS, {"type": "float", "strategy": "block", "block_structure": [20, 32]}),
    ),
    "two-groups": (dense, two_groups()),
    "fp8": (dense, Fp8()),
    "fp8-tensor": (awkward, Fp8(None)),
    "fp8-mixture": (mixture, Fp8()),
    "fp8-stacked": (mixture, {"forms": Fp8(), "save_original_format": False}),
    "mxfp4": (lambda: gpt_oss(**SIZES), {"forms": {r"experts\.\w+_proj$": Mxfp4()}}),
}


def save_case(root, case, **options):
    model, form = CASES[case]
    return save(root, model(), **(form if isinstance(form, dict) else {"forms": form}) | options)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Its GPU cuts even these matrices into several slices, which begin inside groups."""
    with GpuDaemon(
        "--activation-cache", 0, state=tmp_path_factory.mktemp("state"), gpus=[{"slice": 10_240}]
    ) as gpu:
        yield gpu


def assert_matches(daemon, folder, model, devices=("cpu", "cuda:0")):
    expected = logits_of(model, PROMPT)
    for device in devices:
        daemon.load("model", folder, device=device, offload=0.5)
        for length in (1, 5, len(PROMPT)):
            assert_close(daemon.logits("model", PROMPT[:length]), expected[length - 1])
        new = ids_of(daemon.generate("model", PROMPT[:5], max_tokens=4, ignore_eos=True))
        models.assert_greedy(model, PROMPT[:5], new, 4)


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(daemon, tmp_path, case):
    quantized, plain = save_case(tmp_path, case)
    assert_matches(daemon, quantized, models.reference(plain))


@pytest.mark.parametrize("form", [Gptq(8, 40), Fp8((100, 32))], ids=["inputs-first", "outputs-first"])
def test_a_matrix_of_two_slices_on_the_cpu(daemon, tmp_path, form):
    model = dense(vocab_size=90_000, num_hidden_layers=1)
    quantized, plain = save(tmp_path, model, {"lm_head": form})
    assert_matches(daemon, quantized, models.reference(plain), ["cpu"])


@pytest.mark.parametrize("case", ["gptq-mixture", "mxfp4"])
def test_the_other_weights_may_have_half_precision(daemon, tmp_path, case):
    quantized, plain = save_case(tmp_path, case, dtype=torch.float16)
    expected = logits_of(models.reference(plain), PROMPT)[-1]
    for device, computes_in in (("cpu", torch.float32), ("cuda:0", torch.float16)):
        daemon.load("model", quantized, device=device, state_dtype="f32")
        assert_close(daemon.logits("model", PROMPT), expected, computes_in)


def test_the_settings_may_be_in_the_text_models_configuration(daemon, tmp_path):
    quantized, plain = save(tmp_path, multimodal_gemma3(**SIZES), {f"language_model.*{LINEARS}": Awq()})
    config = json.loads((quantized / "config.json").read_text())
    config["text_config"]["quantization_config"] = config.pop("quantization_config")
    (quantized / "config.json").write_text(json.dumps(config))
    assert_matches(daemon, quantized, models.reference(plain), ["cpu"])


def test_activations_and_the_kv_cache_keep_their_precision(daemon, tmp_path):
    quantized, plain = save_case(tmp_path, "int8")
    config, static = CASES["int8"][1].config(), {"num_bits": 8, "type": "int", "strategy": "tensor"}
    config["config_groups"]["group_0"]["input_activations"] = config["kv_cache_scheme"] = static
    models.edit_json(quantized / "config.json", quantization_config=config)
    names = [
        "mlp.up_proj.input_scale",
        "mlp.up_proj.input_zero_point",
        "self_attn.k_scale",
        "self_attn.v_scale",
    ]
    edit_tensors(
        quantized, lambda stored: stored.update({f"model.layers.0.{n}": torch.ones(1) for n in names})
    )
    assert_matches(daemon, quantized, models.reference(plain), ["cpu"])


def test_an_encoder(daemon, tmp_path):
    quantized, plain = save(tmp_path, models.bert(), Compressed(INTEGERS, CHANNEL))
    daemon.load("model", quantized, device="cpu")
    with torch.no_grad():
        expected = models.reference(plain, transformers.AutoModel)(torch.tensor([PROMPT])).last_hidden_state
    assert_close(daemon.embed("model", "last_hidden_state", input_ids=[PROMPT]), expected)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize("case", ["gptq-act-order", "packed-int4-act-order"])
def test_adapters_are_served_and_tuned(daemon, tmp_path, case, device):
    quantized, plain = save_case(tmp_path, case, tokenizer="byte_level")
    adapter, name = adapters.save(tmp_path / "adapter", plain), f"{case}-{device[:3]}"
    daemon.load(name, quantized, device=device)
    daemon.load(f"{name}-adapted", adapter, base=name)
    expected = logits_of(adapters.reference(adapter, plain), PROMPT)[-1]
    assert_close(daemon.logits(f"{name}-adapted", PROMPT), expected)
    assert_gradients(daemon, name, plain, models.reference(plain))
