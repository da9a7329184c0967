#include <cmath>

#include "core/families/builder.h"

namespace ballast {

void DescribeGpt2(const JsonValue& config, Network& network) {
  // transformers also takes the names that other families use.
  const auto field = [&](std::string_view own, std::string_view common) {
    return config[config[common].present() ? common : own];
  };
  network.family = Family::kGpt2;
  network.vocabulary = config["vocab_size"].IntOr(50257, 1, kLargestTable);
  network.hidden = field("n_embd", "hidden_size").IntOr(768, 1, kWidestLayer / 4);
  network.inner = config["n_inner"].IntOr(4 * network.hidden, 1, kWidestLayer);
  network.context = field("n_positions", "max_position_embeddings").IntOr(1024, 1, kLargestTable);
  network.activation = ReadActivation(config["activation_function"], ActivationFunction::kGeluTanh);
  ReadEvenHeads(field("n_head", "num_attention_heads"), network);

  const double epsilon = config["layer_norm_epsilon"].PositiveOr(1e-5);
  const bool by_size = config["scale_attn_weights"].BoolOr(true);
  const bool by_depth = config["scale_attn_by_inverse_layer_idx"].BoolOr(false);
  const int64_t layers = field("n_layer", "num_hidden_layers").IntOr(12, 1, kMostLayers);

  network.optional_prefix = "transformer.";
  network.ignored = {"*.attn.bias", "*.attn.masked_bias"};
  network.token_table = AddTable(network, "transformer.wte", network.vocabulary);
  network.position_table = AddTable(network, "transformer.wpe", network.context);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("transformer.h.{}.", layer);
    BlockSpec& block = network.blocks.emplace_back();
    block.attention_scale = (by_size ? 1 / std::sqrt(static_cast<float>(network.head_size)) : 1) /
                            static_cast<float>(by_depth ? layer + 1 : 1);
    block.attention_norm = AddNorm(network, at + "ln_1", network.hidden, epsilon, true);
    block.query_key_value =
        AddLinear(network, at + "attn.c_attn", network.hidden, 3 * network.hidden, true, true);
    block.attention_output =
        AddLinear(network, at + "attn.c_proj", network.hidden, network.hidden, true, true);
    block.mlp_norm = AddNorm(network, at + "ln_2", network.hidden, epsilon, true);
    block.up = AddLinear(network, at + "mlp.c_fc", network.hidden, network.inner, true, true);
    block.down = AddLinear(network, at + "mlp.c_proj", network.inner, network.hidden, true, true);
  }
  network.final_norm = AddNorm(network, "transformer.ln_f", network.hidden, epsilon, true);
  AddHead(network, config["tie_word_embeddings"].BoolOr(true));
}

}  // namespace ballast
