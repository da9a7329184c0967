"""GGUF files of the decoders that have attention in every layer, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from tests.parity.test_gguf_encodings import round_activations
from tests.support import adapters, gguf_files, models, tokenizer_kinds
from tests.support.attention_variants import gpt_oss, multimodal_gemma3
from tests.support.daemon import ids_of
from tests.support.gguf_files import convert, with_keys
from tests.support.models import assert_close, gpt2, llama, logits_of, random_ids, reference
from tests.support.variants import GRANITE, VARIANTS, YARN

# The longer one is past every window and trained context here.
PROMPTS = [random_ids(length, seed=length) for length in (3, 190)]
# What a GGUF file of Gemma 3 leaves to be assumed.
GEMMA3 = {"num_hidden_layers": 7, "sliding_window": 37, "query_pre_attn_scalar": 26}
SCALED_GEMMA3 = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
}
# Sizes in whole blocks of every type.
BLOCKS = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4,
          "num_key_value_heads": 2, "head_dim": 64}  # fmt: skip
YARN_OPTIONS = {
    "rope_theta": 90.0,
    "beta_fast": 9,
    "beta_slow": 2,
    "attention_factor": 1.4,
    "truncate": False,
}

AS_CONVERTED = {
    **{
        name: VARIANTS[name]
        for name in (
            "llama", "llama-tied", "llama-wide-heads", "llama3-rope", "linear-rope", "mistral-no-window",
            "mixtral", "qwen2", "qwen3", "qwen3-yarn", "qwen3-moe", "smollm3", "granite", "granite-biases",
            "granite-moe", "gpt-oss", "phi3-window", "phi3-longrope", "mistral3", "ministral3",
        )
    },
    "llama-biases": lambda: llama(attention_bias=True, mlp_bias=True, rms_norm_eps=0.1),
    "yarn-options": lambda: llama("qwen2", rope_parameters=YARN | YARN_OPTIONS),
    "yarn-field-that-nobody-reads": lambda: llama(
        "qwen3", rope_parameters=YARN | {"rope_theta": 900.0, "attn_factor": 0.87824886}
    ),
    "smollm3-pattern": lambda: llama("smollm3", no_rope_layers=[0, 1, 0], pad_token_id=0),
    "gemma3": lambda: llama("gemma3_text", rope_parameters=SCALED_GEMMA3, **GEMMA3),
    "gemma3-multimodal": lambda: multimodal_gemma3(sliding_window_pattern=6, **GEMMA3),
    "gpt2": lambda: gpt2(n_ctx=700),
    "gpt2-options": lambda: gpt2(n_ctx=9, n_inner=203, layer_norm_epsilon=0.1, tie_word_embeddings=False),
}  # fmt: skip


def assert_matches(daemon, name, model, tolerance=torch.float32):
    for ids in PROMPTS:
        assert_close(daemon.logits(name, ids), logits_of(model, ids)[-1], tolerance)


@pytest.fixture
def check(shared, serve, tmp_path):
    def convert_and_compare(model, *flags, **options):
        folder = models.save(tmp_path / "source", model)
        name = serve(convert(folder, tmp_path / "m.gguf", *flags, **options))
        assert_matches(shared, name, reference(folder))

    return convert_and_compare


@pytest.mark.parametrize("variant", AS_CONVERTED)
def test_logits_match_transformers(check, variant):
    check(AS_CONVERTED[variant]())


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        ("llama-biases", ["--fuse-qkv"]),
        ("mixtral", ["--split-max-tensors", 2]),
        ("llama3-rope", ["--split-max-tensors", 11, "--no-tensor-first-split"]),
    ],
)
def test_the_converters_other_layouts(check, variant, flags):
    check(AS_CONVERTED[variant](), *flags)


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ("mistral-window", {"attention.sliding_window": 37}),
        ("linear-rope", {"rope.scaling.type": None, "rope.scaling.factor": None, "rope.scale_linear": 3.0}),
        (
            "llama-tied",
            dict.fromkeys(["attention.head_count_kv", "attention.key_length", "attention.value_length"])
            | {"rope.freq_base": None, "vocab_size": None, "expert_count": 0, "tensor_data_layout": "pth"},
        ),
        ("gpt-oss", {"rope.scaling.yarn_truncate": None}),
    ],
)
def test_keys_as_other_releases_of_the_converter_write_them(check, variant, keys):
    check(VARIANTS[variant](), edit=with_keys({"{arch}." + key: value for key, value in keys.items()}))


def deep_gemma3(layers, **changes):
    """Each branch adds little. Otherwise so many random layers would magnify f32's rounding past any use."""
    sizes = {"num_hidden_layers": layers, "hidden_size": 12, "intermediate_size": 5}
    model = llama("gemma3_text", **GEMMA3 | sizes | changes)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if ".post_" in name:
                weight.fill_(-0.9)
            elif name.endswith(("q_norm.weight", "k_norm.weight")):
                weight.sub_(1)
    return model


def test_gemma3_of_27b_has_a_scale_of_its_own(check):
    check(deep_gemma3(62, query_pre_attn_scalar=4))


def test_gemma3_as_ollamas_library_has_it(check):
    """Its larger sizes do not say that RoPE is scaled, and have their vision tower in the same file."""

    def edit(writer):
        keys = dict.fromkeys(
            ["rope.freq_base", "rope.freq_base_swa", "rope.scaling.type", "rope.scaling.factor"]
        )
        keys |= {"attention.layer_norm_rms_epsilon": None, "rope.global.freq_base": 900.0}
        keys |= {"rope.local.freq_base": 70.0, "vision.block_count": 1, "mm.tokens_per_image": 4}
        keys |= {"attention.sliding_window_pattern": [layer % 2 == 0 for layer in range(34)]}
        with_keys({"gemma3." + key: value for key, value in keys.items()})(writer)
        writer.add_tensor("v.blk.0.attn_q.weight", np.ones((3, 3), np.float32))

    check(deep_gemma3(34, rope_parameters=SCALED_GEMMA3, sliding_window_pattern=2), edit=edit)


def test_gpt_oss_as_ollamas_library_has_it(check):
    def edit(writer):
        lacks = ["rope.scaling.type", "rope.scaling.yarn_truncate", "expert_feed_forward_length"]
        with_keys({"gpt-oss." + key: None for key in lacks} | {"general.architecture": "gptoss"})(writer)
        renamed = [("gpt-oss.", "gptoss."), ("attn_output", "attn_out"), ("sinks.weight", "sinks")]
        for table in (writer.kv_data, writer.tensors):
            for old, new in [*renamed, ("post_attention_norm", "ffn_norm")]:
                table[0] = {name.replace(old, new): value for name, value in table[0].items()}

    check(gpt_oss(), edit=edit)


def q4_k_m(name):
    return "Q6_K" if "down" in name or name.startswith(("token_embd", "output")) else "Q4_K"


def mixture(family, chosen, **changes):
    """Its experts' weights are as small as its other matrices'."""
    model = llama(family, num_local_experts=3, num_experts_per_tok=chosen, **BLOCKS | changes)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 3:
                weight.normal_(0, 1 / 16, generator=torch.Generator().manual_seed(0))
    return model


# These types are multiplied in f32, and so are as exact as any.
DECODED = {
    "fused": (lambda: llama(attention_bias=True, **BLOCKS), "Q3_K", "--fuse-qkv"),
    "granite-moe": (lambda: mixture("granitemoe", 2, **GRANITE), "IQ4_XS"),
    "gpt-oss": (lambda: gpt_oss(hidden_size=64, intermediate_size=96, head_dim=16), "Q5_1"),
}
# The kernels of these round activations, which could change a router's choice. So every expert is chosen.
ROUNDED = {
    "llama": (lambda: llama(tie_word_embeddings=True, **BLOCKS), q4_k_m),
    "granite-moe": (lambda: mixture("granitemoe", 3, **GRANITE), q4_k_m),
    "gpt-oss": (lambda: mixture("gpt_oss", 3), lambda name: "MXFP4" if "_exps" in name else "BF16"),
    "gpt2": (lambda: gpt2(n_embd=96, n_head=3, n_ctx=700), "Q8_0"),
}


@pytest.mark.parametrize("case", DECODED)
def test_quantized_files_match_transformers_on_the_decoded_weights(shared, serve, tmp_path, case):
    build, *form = DECODED[case]
    file = gguf_files.quantized(tmp_path / "source", build(), tmp_path / "m.gguf", *form)
    assert_matches(shared, serve(file, state_dtype="f32"), reference(tmp_path / "source"))


@pytest.mark.parametrize("case", ROUNDED)
def test_the_usual_quantizations_match_within_their_rounding(shared, serve, tmp_path, case):
    build, encoding = ROUNDED[case]
    file = gguf_files.quantized(tmp_path / "source", build(), tmp_path / "m.gguf", encoding)
    name, model = serve(file, state_dtype="f32"), reference(tmp_path / "source")
    if case == "llama":
        round_activations(model)  # That alone moves transformers' own logits by nearly the whole tolerance.
    assert_matches(shared, name, model, torch.float16)
    new = ids_of(shared.generate(name, PROMPTS[0], max_tokens=8, ignore_eos=True))
    models.assert_greedy(model, PROMPTS[0], new, 8, torch.float16)


@pytest.mark.parametrize(("mode", "number"), [("lasttoken", 3), ("mean", 1)])
def test_a_decoder_that_pools_embeds(shared, serve, tmp_path, mode, number):
    folder = models.save(tmp_path / "source", llama("qwen3"))
    name = serve(convert(folder, tmp_path / "m.gguf", edit=with_keys({"qwen3.pooling_type": number})))
    with torch.no_grad():
        states = reference(folder, transformers.AutoModel)(torch.tensor(PROMPTS[1:])).last_hidden_state
    pooled = states[:, -1] if mode == "lasttoken" else states.mean(dim=1)
    assert_close(shared.embed(name, input_ids=PROMPTS[1:]), torch.nn.functional.normalize(pooled))


@pytest.mark.parametrize(
    ("variant", "config"),
    [
        ("llama-biases", {}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("gemma3-multimodal", {"target_modules": ["q_proj", "v_proj"]}),
    ],
)
def test_an_adapter_of_the_original_works_over_its_gguf(shared, serve, tmp_path, variant, config):
    folder = models.save(tmp_path / "source", AS_CONVERTED[variant]())
    base = serve(convert(folder, tmp_path / "m.gguf"))
    name = serve(adapters.save(tmp_path / "adapter", folder, **config), base=base)
    assert_matches(shared, name, adapters.reference(tmp_path / "adapter", folder))
    assert_matches(shared, base, reference(folder))


def test_an_adapter_with_its_own_tokenizer_over_a_quantized_file(shared, serve, tmp_path):
    folder, model = tmp_path / "source", llama(**BLOCKS)
    file = gguf_files.quantized(
        folder, model, tmp_path / "m.gguf", q4_k_m, tokenizer="byte_level", pre="gpt-2"
    )
    adapter = adapters.save(tmp_path / "adapter", folder)
    tokenizer = tokenizer_kinds.make("llama2")
    tokenizer.save(str(adapter / "tokenizer.json"))
    name = serve(adapter, base=serve(file))

    text = "Ships carry ballast."
    expected = logits_of(adapters.reference(adapter, folder), tokenizer.encode(text).ids)[-1]
    assert_close(shared.logits(name, text), expected, torch.float16)
    shared.logits(name, text)
    assert f"closing '{name}'" not in shared.log
