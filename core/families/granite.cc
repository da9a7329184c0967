#include "core/families/decoder.h"

namespace ballast {

// Llama, with four multipliers: of the embeddings, attention's scores, each branch and the logits.
void DescribeGranite(const JsonValue& config, Network& network) {
  config["sliding_window"].RefuseUnless("null");
  Decoder decoder(config, network, {.inner = 11'008});
  network.tokenizer = {.overrides_files = true};
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.mlp_bias = config["mlp_bias"].BoolOr(false);
  network.embedding_scale = static_cast<float>(config["embedding_multiplier"].PositiveOr(1));
  decoder.attention.scale = static_cast<float>(config["attention_multiplier"].PositiveOr(1));
  decoder.residual_scale = static_cast<float>(config["residual_multiplier"].PositiveOr(1));
  network.logit_scale = static_cast<float>(1 / config["logits_scaling"].PositiveOr(1));
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(0)) decoder.AddLayer(rotary, window);
  decoder.Finish();
}

}  // namespace ballast
