#include <cmath>

#include "core/families/decoder.h"

namespace ballast {

// Most layers slide, with a RoPE of their own, and each branch has a norm on both sides.
void DescribeGemma3(const JsonValue& config, Network& network) {
  config["attn_logit_softcapping"].RefuseUnless("null");
  config["final_logit_softcapping"].RefuseUnless("null");
  const JsonValue both_ways = config["use_bidirectional_attention"];
  network.causal = !both_ways.BoolOr(false);
  if (!network.causal && network.generates())
    both_ways.Refuse("but such a model embeds, and cannot generate");
  Decoder decoder(config, network,
                  {.vocabulary = 262'208,
                   .hidden = 2304,
                   .inner = 9216,
                   .layers = 26,
                   .heads = 8,
                   .kv_heads = 4,
                   .head_size = 256,
                   .context = 131'072,
                   .tied = true});
  network.tokenizer = {.usual_class = "GemmaTokenizer"};
  network.embedding_scale = std::sqrt(static_cast<float>(network.hidden));
  decoder.attention.scale =
      static_cast<float>(1 / std::sqrt(config["query_pre_attn_scalar"].PositiveOr(256)));
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.normalizes_queries_and_keys = true;
  decoder.norm_use = WeightUse::kAboveOne;
  decoder.activation_field = "hidden_activation";
  decoder.default_activation = ActivationFunction::kGeluTanh;

  // Only the full layers are scaled.
  const int64_t head_size = decoder.attention.head_size;
  const JsonValue ropes = config["rope_parameters"];
  const JsonValue scaling =
      config["rope_scaling"].present() ? config["rope_scaling"] : ropes["full_attention"];
  const double base = ropes["full_attention"]["rope_theta"].PositiveOr(config["rope_theta"].PositiveOr(1e6));
  const auto global = ReadRotary(config, scaling, base, head_size, network);
  const auto local = ReadRotary(config, ropes["sliding_attention"],
                                config["rope_local_base_freq"].PositiveOr(10'000), head_size, network);

  // A window that looks both ways has half of its span on each side.
  const int64_t span = config["sliding_window"].IntOr(4096, 1, kLargestTable);
  const int64_t period = config["sliding_window_pattern"].IntOr(6, 1, kLargestTable);
  for (const int64_t window : decoder.ReadWindows(network.causal ? span : span / 2 + 1,
                                                  [&](int64_t layer) { return (layer + 1) % period != 0; })) {
    const Residual attention{.input_norm = decoder.AddNorm("input_layernorm"),
                             .branch = decoder.AddAttention(window > 0 ? local : global, window),
                             .output_norm = decoder.AddNorm("post_attention_layernorm")};
    const Residual mlp{.input_norm = decoder.AddNorm("pre_feedforward_layernorm"),
                       .branch = decoder.AddMlp(),
                       .output_norm = decoder.AddNorm("post_feedforward_layernorm")};
    network.layers.push_back({{attention, mlp}});
  }
  decoder.Finish();
}

void DescribeMultimodalGemma3(const JsonValue& config, Network& network) {
  DescribeTextModel(config, network, DescribeGemma3, {.tied = true});
}

}  // namespace ballast
