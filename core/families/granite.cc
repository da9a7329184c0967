#include "core/families/granite.h"

#include "core/families/builder.h"
#include "core/families/expert_layouts.h"

namespace ballast {

void ReadGraniteSettings(const JsonValue& config, Network& network, Decoder& decoder) {
  config["sliding_window"].RefuseUnless("null");
  network.tokenizer = {.overrides_files = true};
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  network.embedding_scale = static_cast<float>(config["embedding_multiplier"].PositiveOr(1));
  decoder.attention.scale = static_cast<float>(config["attention_multiplier"].PositiveOr(1));
  decoder.residual_scale = static_cast<float>(config["residual_multiplier"].PositiveOr(1));
  network.logit_scale = static_cast<float>(1 / config["logits_scaling"].PositiveOr(1));
}

void DescribeGranite(const JsonValue& config, Network& network) {
  Decoder decoder(config, network, {.inner = 11'008});
  ReadGraniteSettings(config, network, decoder);
  decoder.mlp_bias = config["mlp_bias"].BoolOr(false);
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(0)) decoder.AddLayer(rotary, window);
  decoder.Finish();
}

void DescribeGraniteMoe(const JsonValue& config, Network& network) {
  Decoder decoder(config, network, {.inner = 11'008});
  ReadGraniteSettings(config, network, decoder);
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(0)) {
    decoder.AddLayerOf(
        [&] { return decoder.AddAttention(rotary, window); },
        [&] { return AddGraniteMixture(config, network, decoder.InLayer("block_sparse_moe")); });
  }
  decoder.Finish();
}

}  // namespace ballast
