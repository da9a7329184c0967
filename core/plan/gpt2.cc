#include <cmath>

#include "core/plan/families.h"

namespace ballast {

void DescribeGpt2(const JsonValue& config, Plan& plan) {
  // transformers also takes the names that other families use.
  const auto field = [&](std::string_view own, std::string_view common) {
    return config[config[common].present() ? common : own];
  };
  plan.family = Family::kGpt2;
  plan.vocabulary = config["vocab_size"].IntOr(50257, 1, kLargestTable);
  plan.hidden = field("n_embd", "hidden_size").IntOr(768, 1, kWidestLayer / 4);
  plan.inner = config["n_inner"].IntOr(4 * plan.hidden, 1, kWidestLayer);
  plan.context = field("n_positions", "max_position_embeddings").IntOr(1024, 1, kLargestTable);
  plan.activation = ReadActivation(config["activation_function"], ActivationFunction::kGeluTanh);
  ReadEvenHeads(field("n_head", "num_attention_heads"), plan);

  const double epsilon = config["layer_norm_epsilon"].PositiveOr(1e-5);
  const bool by_size = config["scale_attn_weights"].BoolOr(true);
  const bool by_depth = config["scale_attn_by_inverse_layer_idx"].BoolOr(false);
  const int64_t layers = field("n_layer", "num_hidden_layers").IntOr(12, 1, kMostLayers);

  plan.optional_prefix = "transformer.";
  plan.ignored = {"*.attn.bias", "*.attn.masked_bias"};
  plan.token_table = AddTable(plan, "transformer.wte", plan.vocabulary);
  plan.position_table = AddTable(plan, "transformer.wpe", plan.context);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("transformer.h.{}.", layer);
    BlockSpec& block = plan.blocks.emplace_back();
    block.attention_scale = (by_size ? 1 / std::sqrt(static_cast<float>(plan.head_size)) : 1) /
                            static_cast<float>(by_depth ? layer + 1 : 1);
    block.attention_norm = AddNorm(plan, at + "ln_1", plan.hidden, epsilon, true);
    block.query_key_value = AddLinear(plan, at + "attn.c_attn", plan.hidden, 3 * plan.hidden, true, true);
    block.attention_output = AddLinear(plan, at + "attn.c_proj", plan.hidden, plan.hidden, true, true);
    block.mlp_norm = AddNorm(plan, at + "ln_2", plan.hidden, epsilon, true);
    block.up = AddLinear(plan, at + "mlp.c_fc", plan.hidden, plan.inner, true, true);
    block.down = AddLinear(plan, at + "mlp.c_proj", plan.inner, plan.hidden, true, true);
  }
  plan.final_norm = AddNorm(plan, "transformer.ln_f", plan.hidden, epsilon, true);
  AddHead(plan, config["tie_word_embeddings"].BoolOr(true));
}

}  // namespace ballast
