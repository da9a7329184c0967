"""GGUF files of random blocks, against transformers computing with their decoded values."""

import pytest
import torch

from tests.parity.test_gguf_hybrids import NO_MTP, assert_matches
from tests.support import derived, gguf_files, models
from tests.support.attention_variants import GEMMA4_EXPERTS, SMALL_GEMMA4, gemma4
from tests.support.hybrid_variants import DELTA, QWEN_EXPERTS, hybrid

# Their kernels round activations to 8 bits. The others multiply in f32.
ROUNDING = ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4"]
# Every line is whole blocks of 256.
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 64,
}
# A block of the output's columns spans several value heads, which the converter reorders.
QWEN = DELTA | SIZES | {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_value_heads": 8,
    "linear_value_head_dim": 32,
}  # fmt: skip
# Every expert is chosen, since rounding could otherwise change the choice.
EXPERTS = {"num_experts": 3, "moe_intermediate_size": 256}
GEMMA4 = SMALL_GEMMA4 | GEMMA4_EXPERTS | SIZES | EXPERTS | {
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_kv_shared_layers": 0,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 128,
}  # fmt: skip
CASES = {
    "qwen3.5": (lambda: hybrid("qwen3_5_text", **QWEN), NO_MTP),
    "qwen3.5-moe": (lambda: hybrid("qwen3_5_moe_text", **QWEN | QWEN_EXPERTS | EXPERTS), NO_MTP),
    "gemma4": (lambda: gemma4(**GEMMA4),),
    "mamba": (lambda: models.mamba(hidden_size=256, num_hidden_layers=1),),
}


def round_activations(model):
    """Has each quantized matrix round its input, as the kernels do."""
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            module.forward = derived.RoundedProducts(derived.to_8_bits).around(module.forward)
        elif isinstance(module, torch.nn.Linear) and not name.endswith("shared_expert_gate"):
            module.register_forward_pre_hook(derived.to_8_bits)


def assert_quantized_matches(daemon, serve, tmp_path, model, encoding, *flags):
    path = gguf_files.quantized(tmp_path / "model", model, tmp_path / "model.gguf", encoding, *flags)
    reference, tolerance = models.reference(tmp_path / "model"), torch.float32
    if encoding in ROUNDING:
        round_activations(reference)
        tolerance = torch.bfloat16  # An activation near a tie may go the other way.
    assert_matches(daemon, serve(path, state_dtype="f32"), reference, tolerance)


@pytest.mark.parametrize("encoding", gguf_files.ENCODINGS)
def test_each_encoding_prefills_and_decodes(shared, serve, tmp_path, encoding):
    assert_quantized_matches(shared, serve, tmp_path, models.llama(**SIZES, num_hidden_layers=1), encoding)


@pytest.mark.parametrize(
    ("case", "encoding"),
    [
        ("qwen3.5", "Q4_K"),
        ("qwen3.5", "Q3_K"),
        ("qwen3.5-moe", "Q6_K"),
        ("gemma4", "IQ4_XS"),
        ("mamba", "Q5_1"),
    ],
)
def test_other_architectures_in_quantized_form(shared, serve, tmp_path, case, encoding):
    make, *flags = CASES[case]
    assert_quantized_matches(shared, serve, tmp_path, make(), encoding, *flags)
