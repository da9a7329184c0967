"""The families that have recurrent layers beside attention."""

import torch
import transformers

from tests.support.models import llama, llama_config, randomized

DELTA = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "linear_attention"],
    "head_dim": 40,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 13,
    "linear_value_head_dim": 21,
    "rms_norm_eps": 0.001,
}
QWEN_EXPERTS = {
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 43,
    "shared_expert_intermediate_size": 59,
}
LFM2 = {"layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 24, "norm_eps": 0.01}
LFM2_EXPERTS = {
    "layer_types": ["conv", "full_attention", "conv"],
    "num_dense_layers": 1,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 43,
}
GRANITE4 = {
    "layer_types": ["mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.07,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.5,
    "mamba_n_heads": 6,
    "mamba_n_groups": 2,
    "mamba_d_state": 13,
    "mamba_chunk_size": 64,
    "shared_intermediate_size": 59,
    "intermediate_size": 43,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
}
GRANITE4_EXPERTS = GRANITE4 | {"num_local_experts": 7, "num_experts_per_tok": 3}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 78}


def with_long_memory(model):
    """randomized() leaves a recurrent state that forgets within ten tokens, and would hide a wrong one."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if name.endswith("A_log"):
                value.copy_(torch.linspace(-7, 1.5, len(value)))
            elif name.endswith(("conv1d.weight", "conv.conv.weight")):
                value.copy_(torch.randn(value.shape, generator=generator) * 0.6)
            elif name.endswith("expert_bias"):
                value.copy_(torch.randn(value.shape, generator=generator) * 0.3)
    return model


def hybrid(family, **changes):
    return with_long_memory(llama(family, **changes))


def qwen35_with_vision(family="qwen3_5", tied=False, **changes):
    """As Qwen publishes it: the text model's configuration is nested."""
    text = llama_config(**DELTA | changes, tie_word_embeddings=tied)
    config = transformers.AutoConfig.for_model(
        family, text_config=text, vision_config=dict(VISION), tie_word_embeddings=tied
    )
    return with_long_memory(randomized(transformers.AutoModelForImageTextToText.from_config(config)))


HYBRIDS = {
    "qwen3.5": lambda: hybrid("qwen3_5_text", **DELTA),
    "qwen3.5-options": lambda: hybrid(
        "qwen3_5_text",
        num_hidden_layers=3,
        full_attention_interval=3,
        attention_bias=True,
        linear_conv_kernel_dim=3,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        linear_key_head_dim=35,
        linear_value_head_dim=83,
        head_dim=24,
        rope_parameters={"rope_type": "default", "rope_theta": 900.0, "partial_rotary_factor": 0.5},
    ),
    "qwen3.5-moe": lambda: hybrid("qwen3_5_moe_text", **DELTA | QWEN_EXPERTS),
    "qwen3-next": lambda: hybrid(
        "qwen3_next", **DELTA | QWEN_EXPERTS, decoder_sparse_step=2, mlp_only_layers=[1], norm_topk_prob=False
    ),
    "lfm2": lambda: hybrid("lfm2", **LFM2, block_ffn_dim_multiplier=1.3),
    "lfm2-options": lambda: hybrid(
        "lfm2",
        full_attn_idxs=[2],
        conv_bias=True,
        conv_L_cache=5,
        block_auto_adjust_ff_dim=False,
        tie_word_embeddings=False,
    ),
    "lfm2-moe": lambda: hybrid("lfm2_moe", **LFM2_EXPERTS, routed_scaling_factor=1.7),
    "lfm2-moe-options": lambda: hybrid(
        "lfm2_moe", **LFM2_EXPERTS, use_expert_bias=False, norm_topk_prob=False
    ),
    "granite4": lambda: hybrid("granitemoehybrid", **GRANITE4, tie_word_embeddings=True),
    "granite4-experts-rope": lambda: hybrid(
        "granitemoehybrid",
        **GRANITE4_EXPERTS | {"position_embedding_type": "rope"},
        attention_bias=True,
        mamba_proj_bias=True,
        mamba_conv_bias=False,
        mamba_d_conv=3,
        time_step_limit=(0.4, 0.9),
    ),
}
