#include <cmath>

#include "core/base/format.h"
#include "core/families/builder.h"

namespace ballast {

void DescribeGemma3(const JsonValue& config, Network& network) {
  config["attn_logit_softcapping"].RefuseUnless("null");
  config["final_logit_softcapping"].RefuseUnless("null");
  config["use_bidirectional_attention"].RefuseUnless("false");
  network.family = Family::kLlama;
  network.vocabulary = config["vocab_size"].IntOr(262'208, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(2304, 1, kWidestLayer);
  network.inner = config["intermediate_size"].IntOr(9216, 1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(131'072, 1, kLargestTable);
  network.activation = ReadActivation(config["hidden_activation"], ActivationFunction::kGeluTanh);
  network.embedding_scale = std::sqrt(static_cast<float>(network.hidden));
  ReadGroupedHeads(config, 8, 4, 256, network);
  // Only the full layers are scaled.
  const JsonValue ropes = config["rope_parameters"];
  const double base = ropes["full_attention"]["rope_theta"].PositiveOr(config["rope_theta"].PositiveOr(1e6));
  network.rotaries = {
      DescribeRotary(config,
                     config["rope_scaling"].present() ? config["rope_scaling"] : ropes["full_attention"],
                     base, network),
      DescribeRotary(config, ropes["sliding_attention"], config["rope_local_base_freq"].PositiveOr(10'000),
                     network)};
  const auto add_norm = [&](const std::string& module, int64_t width) {
    const NormSpec norm = AddNorm(network, module, width, config["rms_norm_eps"].PositiveOr(1e-6), false);
    network.weights[norm.weight].use = WeightUse::kAboveOne;
    return norm;
  };
  const bool bias = config["attention_bias"].BoolOr(false);
  const int64_t period = config["sliding_window_pattern"].IntOr(6, 1, kLargestTable);
  const int64_t query_width = network.heads * network.head_size;
  const int64_t kv_width = network.kv_heads * network.head_size;

  network.optional_prefix = "model.";
  network.token_table = AddTable(network, "model.embed_tokens", network.vocabulary);
  for (const bool slides : ReadSliding(config, config["num_hidden_layers"].IntOr(26, 1, kMostLayers),
                                       [&](int64_t layer) { return (layer + 1) % period != 0; })) {
    const std::string at = Format("model.layers.{}.", network.blocks.size());
    BlockSpec& block = network.blocks.emplace_back();
    block.window = slides ? config["sliding_window"].IntOr(4096, 1, kLargestTable) : 0;
    block.rotary = slides ? 1 : 0;
    block.attention_scale =
        static_cast<float>(1 / std::sqrt(config["query_pre_attn_scalar"].PositiveOr(256)));
    block.attention_norm = add_norm(at + "input_layernorm", network.hidden);
    block.query = AddLinear(network, at + "self_attn.q_proj", network.hidden, query_width, bias);
    block.key = AddLinear(network, at + "self_attn.k_proj", network.hidden, kv_width, bias);
    block.value = AddLinear(network, at + "self_attn.v_proj", network.hidden, kv_width, bias);
    block.query_norm = add_norm(at + "self_attn.q_norm", network.head_size);
    block.key_norm = add_norm(at + "self_attn.k_norm", network.head_size);
    block.attention_output = AddLinear(network, at + "self_attn.o_proj", query_width, network.hidden, bias);
    block.attention_output_norm = add_norm(at + "post_attention_layernorm", network.hidden);
    block.mlp_norm = add_norm(at + "pre_feedforward_layernorm", network.hidden);
    AddGatedMlp(network, at + "mlp.", false, block);
    block.mlp_output_norm = add_norm(at + "post_feedforward_layernorm", network.hidden);
  }
  network.final_norm = add_norm("model.norm", network.hidden);
  AddDecoderHead(config, network, config["tie_word_embeddings"].BoolOr(true));
}

}  // namespace ballast
