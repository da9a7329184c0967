"""Every generator family, with each option that changes its arithmetic."""

from tests.support.attention_variants import ATTENTIONS
from tests.support.hybrid_variants import HYBRIDS
from tests.support.mixture_variants import MIXTURES
from tests.support.models import gpt2, llama, mamba, mamba2, random_ids

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 175}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.07,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.5,
}

VARIANTS = {
    "llama": llama,
    "llama-tied": lambda: llama(tie_word_embeddings=True, num_key_value_heads=3),
    "llama-biases": lambda: llama(attention_bias=True, mlp_bias=True, hidden_act="gelu", rms_norm_eps=0.1),
    "llama-wide-heads": lambda: llama(head_dim=70, num_attention_heads=6, num_key_value_heads=2),
    "llama3-rope": lambda: llama(rope_parameters=LLAMA3 | {"rope_theta": 500.0}),
    "linear-rope": lambda: llama(rope_parameters={"rope_type": "linear", "factor": 3.0, "rope_theta": 900.0}),
    "mistral-window": lambda: llama("mistral", sliding_window=37),
    "mistral-no-window": lambda: llama("mistral", sliding_window=None),
    "qwen2": lambda: llama("qwen2"),
    "qwen2-some-windows": lambda: llama(
        "qwen2", use_sliding_window=True, sliding_window=21, max_window_layers=1
    ),
    "qwen3": lambda: llama("qwen3", head_dim=40, tie_word_embeddings=True),
    "qwen3-yarn": lambda: llama("qwen3", attention_bias=True, rope_parameters=YARN | {"rope_theta": 1e4}),
    "gemma3": lambda: llama("gemma3_text", sliding_window=37, sliding_window_pattern=2),
    "smollm3": lambda: llama("smollm3", num_hidden_layers=5, pad_token_id=0),
    "smollm3-windows": lambda: llama(
        "smollm3",
        no_rope_layers=[0, 1, 0],
        use_sliding_window=True,
        sliding_window=21,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        pad_token_id=0,
    ),
    "granite": lambda: llama("granite", **GRANITE),
    "granite-biases": lambda: llama("granite", attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "mamba": mamba,
    "mamba-options": lambda: mamba(
        use_bias=True,
        use_conv_bias=False,
        conv_kernel=2,
        expand=3,
        time_step_rank=7,
        tie_word_embeddings=False,
    ),
    "mamba2": mamba2,
    "mamba2-options": lambda: mamba2(
        use_bias=True, conv_kernel=5, n_groups=1, time_step_limit=(0.4, 0.9), tie_word_embeddings=True
    ),
    "gpt2": gpt2,
    "gpt2-options": lambda: gpt2(
        n_inner=203,
        activation_function="relu",
        scale_attn_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
    ),
    "gpt2-unscaled": lambda: gpt2(
        scale_attn_weights=False, activation_function="quick_gelu", layer_norm_epsilon=0.1
    ),
    **ATTENTIONS,
    **MIXTURES,
    **HYBRIDS,
}

# One token, either side of each kernel's threshold, and more than two steps.
PROMPTS = [
    random_ids(length, seed=length) for length in (1, 5, 17, 33, 257, 601)
]  # None is a prefix of another.
