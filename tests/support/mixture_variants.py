"""The mixtures of experts whose other layers are Llama's."""

from tests.support.models import llama

MIXTURES = {
    "mixtral": lambda: llama("mixtral", num_local_experts=5, num_experts_per_tok=2, intermediate_size=43),
    "mixtral-window": lambda: llama(
        "mixtral", num_local_experts=3, num_experts_per_tok=3, intermediate_size=21, sliding_window=37
    ),
    "qwen3-moe": lambda: llama(
        "qwen3_moe", num_experts=37, num_experts_per_tok=5, moe_intermediate_size=19, norm_topk_prob=True
    ),
    "qwen3-moe-some-dense": lambda: llama(
        "qwen3_moe",
        num_hidden_layers=4,
        num_experts=7,
        num_experts_per_tok=3,
        moe_intermediate_size=35,
        decoder_sparse_step=2,
        mlp_only_layers=[1],
        hidden_act="gelu",
    ),
    "granite-moe": lambda: llama(
        "granitemoe",
        num_local_experts=11,
        num_experts_per_tok=4,
        intermediate_size=27,
        tie_word_embeddings=True,
        embedding_multiplier=3.0,
        attention_multiplier=0.07,
        residual_multiplier=0.4,
        logits_scaling=2.5,
    ),
}
