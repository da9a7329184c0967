#include "core/families/decoder.h"

namespace ballast {
namespace {

// If it uses a window, that is in the layers from max_window_layers on.
void AddQwenLayers(const JsonValue& config, Decoder& decoder) {
  const JsonValue size = config["sliding_window"];
  const int64_t stated = size.missing() ? 4096 : size.IntOr(0, 1, kLargestTable);
  const int64_t used = config["use_sliding_window"].BoolOr(false) ? stated : 0;
  const int64_t first = config["max_window_layers"].IntOr(28, 0, kLargestTable);
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(used, [&](int64_t layer) { return layer >= first; }))
    decoder.AddLayer(rotary, window);
  decoder.Finish();
}

}  // namespace

void DescribeQwen2(const JsonValue& config, Network& network) {
  Decoder decoder(config, network, {.vocabulary = 151'936, .context = 32'768});
  network.tokenizer = {.usual_class = "Qwen2Tokenizer", .overrides_files = true};
  decoder.qkv_bias = true;
  AddQwenLayers(config, decoder);
}

void DescribeQwen3(const JsonValue& config, Network& network) {
  Decoder decoder(config, network, {.vocabulary = 151'936, .head_size = 128, .context = 32'768});
  network.tokenizer = {.usual_class = "Qwen2Tokenizer"};
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.normalizes_queries_and_keys = true;
  AddQwenLayers(config, decoder);
}

}  // namespace ballast
