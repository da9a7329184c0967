#include "core/families/decoder.h"

namespace ballast {

void DescribeLlama(const JsonValue& config, Network& network) {
  config["sliding_window"].RefuseUnless("null");
  Decoder decoder(config, network, {});
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.mlp_bias = config["mlp_bias"].BoolOr(false);
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(0)) decoder.AddLayer(rotary, window);
  decoder.Finish();
}

}  // namespace ballast
