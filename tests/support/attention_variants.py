"""The families whose attention differs from Llama's, and the multimodal checkpoints that some come in."""

import torch
import transformers

from tests.support.models import llama, llama_config, randomized

GEMMA4 = {
    "num_hidden_layers": 5,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "global_head_dim": 44,
    "sliding_window": 37,
    "layer_types": ["sliding_attention", "full_attention"] + ["sliding_attention"] * 2 + ["full_attention"],
    "final_logit_softcapping": 3.0,
    "rms_norm_eps": 0.01,
    "vocab_size_per_layer_input": 619,
    "hidden_size_per_layer_input": 0,
}
# As the E2B and E4B sizes are.
SMALL_GEMMA4 = GEMMA4 | {
    "hidden_size_per_layer_input": 11,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
# As the larger sizes are.
LARGE_GEMMA4 = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 3}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 43}
GEMMA3 = {"sliding_window": 37, "sliding_window_pattern": 2}

# Phi-4-mini's RoPE, which turns three quarters of a head, and changes past 100 tokens.
LONG_ROPE = {
    "hidden_size": 96,
    "head_dim": 32,
    "original_max_position_embeddings": 100,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 900.0,
        "partial_rotary_factor": 0.75,
        "short_factor": [1 + i / 7 for i in range(12)],
        "long_factor": [1.5 + i for i in range(12)],
    },
}
MINISTRAL3_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 900.0,
    "factor": 14.0,
    "original_max_position_embeddings": 50,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.4,
}

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def with_gemma4_scales(model):
    """Suits what randomized() gives to Gemma 4, whose scores have no scale but that of the queries' norm."""
    with torch.no_grad():
        for index, (name, value) in enumerate(model.state_dict().items()):
            if name.endswith("layer_scalar"):
                value.fill_(0.6 + index % 7 / 10)
            elif name.endswith("q_norm.weight"):
                value.div_(4)
            elif name.endswith(("router.scale", "per_expert_scale")):
                value.mul_(2).add_(1)
    return model


def gemma4(family="gemma4_text", **changes):
    return with_gemma4_scales(llama(family, **changes))


def gpt_oss(**changes):
    """Its sinks take much of the attention, and its experts reach their clamp."""
    sizes = {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "intermediate_size": 45,
        "sliding_window": 37,
    }
    model = llama("gpt_oss", num_local_experts=5, num_experts_per_tok=2, **sizes | changes)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.sinks.mul_(10).add_(2)
            layer.mlp.experts.gate_up_proj.mul_(2)
            layer.mlp.experts.down_proj.div_(8)
    return model


def phi3(**changes):
    return llama("phi3", pad_token_id=0, **changes)


def multimodal(family, text_family, text, **changes):
    """The whole model as it is published, with a small vision tower."""
    config = transformers.AutoConfig.for_model(
        family, text_config=llama_config(**text) | {"model_type": text_family}, **changes
    )
    model = randomized(transformers.AutoModelForImageTextToText.from_config(config))
    return with_gemma4_scales(model) if family.startswith("gemma4") else model


def multimodal_gemma3(**text):
    tower = TOWER | {"image_size": 8, "patch_size": 4}
    return multimodal("gemma3", "gemma3_text", GEMMA3 | text, vision_config=tower, mm_tokens_per_image=4)


def mistral3(text_family, tied, **text):
    return multimodal("mistral3", text_family, text, vision_config=TOWER.copy(), tie_word_embeddings=tied)


ATTENTIONS = {
    "gemma3-multimodal": multimodal_gemma3,
    "gemma4-small": lambda: gemma4(**SMALL_GEMMA4),
    "gemma4-experts": lambda: gemma4(attention_bias=True, **LARGE_GEMMA4 | GEMMA4_EXPERTS),
    "gemma4-multimodal": lambda: multimodal(
        "gemma4",
        "gemma4_text",
        SMALL_GEMMA4 | {"use_bidirectional_attention": "vision"},
        vision_config=TOWER | {"num_key_value_heads": 2, "position_embedding_size": 8},
        audio_config=TOWER | {"output_proj_dims": 16},
    ),
    "gemma4-unified": lambda: multimodal("gemma4_unified", "gemma4_unified_text", LARGE_GEMMA4),
    "gpt-oss": gpt_oss,
    "phi3-window": lambda: phi3(sliding_window=37),
    "phi3-longrope": lambda: phi3(tie_word_embeddings=True, **LONG_ROPE),
    "mistral3": lambda: mistral3("mistral", tied=False, sliding_window=None),
    "ministral3": lambda: mistral3("ministral3", tied=True, rope_parameters=MINISTRAL3_ROPE),
}
