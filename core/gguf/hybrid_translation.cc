#include "core/gguf/hybrid_translation.h"

#include <algorithm>
#include <vector>

namespace ballast {

bool AnyLayerHas(const Translation& gguf, const DecoderSizes& sizes, std::string_view tensor) {
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    if (gguf.HasTensor(Format("blk.{}.{}", layer, tensor))) return true;
  }
  return false;
}

DecoderSizes TranslateHybrid(Translation& gguf, std::string_view model_type, int64_t usual_period) {
  constexpr std::string_view kKeyHeads = "attention.head_count_kv";
  constexpr std::string_view kRecurrent = "attention.recurrent_layers";
  DecoderSizes sizes = TranslateTrunk(gguf, model_type);
  const std::vector<int64_t> key_heads = gguf.PerLayer(kKeyHeads, sizes.layers);
  sizes.kv_heads = std::max<int64_t>(std::ranges::max(key_heads), 1);

  std::vector<int64_t> listed;
  if (gguf.Key(kRecurrent).present()) listed = gguf.PerLayer(kRecurrent, sizes.layers);
  const int64_t period = std::ranges::count(key_heads, 0) > 0 ? 1 : usual_period;
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const bool attends =
        listed.empty() ? key_heads[layer] > 0 && (layer + 1) % period == 0 : listed[layer] == 0;
    if (attends && key_heads[layer] != sizes.kv_heads)
      gguf.Key(kKeyHeads).Refuse("which is not supported; it must be the same in every layer that attends");
    gguf.config["layer_types"].push_back(attends ? "full_attention" : "linear_attention");
  }
  sizes = TranslateAttention(gguf, sizes);
  gguf.config["attention_bias"] = AnyLayerHas(gguf, sizes, "attn_output.bias");
  return sizes;
}

}  // namespace ballast
