#include "core/families/decoder.h"

namespace ballast {

// Llama, with a sliding window in every layer.
void DescribeMistral(const JsonValue& config, Network& network) {
  network.tokenizer = {.overrides_files = true};
  Decoder decoder(config, network, {.kv_heads = 8, .context = 131'072});
  const JsonValue size = config["sliding_window"];
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(size.missing() ? 4096 : size.IntOr(0, 1, kLargestTable)))
    decoder.AddLayer(rotary, window);
  decoder.Finish();
}

}  // namespace ballast
