#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"

namespace ballast {
namespace {

// 0 if it uses none.
int64_t ReadQwenWindow(const JsonValue& config) {
  const JsonValue size = config["sliding_window"];
  const int64_t stated = size.missing() ? 4096 : size.IntOr(0, 1, kLargestTable);
  return config["use_sliding_window"].BoolOr(false) ? stated : 0;
}

void ReadQwen3Settings(const JsonValue& config, Network& network, Decoder& decoder) {
  network.tokenizer = {.usual_class = "Qwen2Tokenizer"};
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.normalizes_queries_and_keys = true;
}

// If it uses a window, that is in the layers from max_window_layers on.
void AddQwenLayers(const JsonValue& config, Decoder& decoder) {
  const int64_t used = ReadQwenWindow(config);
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
  ReadQwen3Settings(config, network, decoder);
  AddQwenLayers(config, decoder);
}

void DescribeQwen3Moe(const JsonValue& config, Network& network) {
  Decoder decoder(
      config, network,
      {.vocabulary = 151'936, .hidden = 2048, .inner = 6144, .layers = 24, .kv_heads = 4, .context = 32'768});
  ReadQwen3Settings(config, network, decoder);
  ExpertsSpec experts = ReadExpertCounts(AliasedField(config, "num_experts", "num_local_experts"), 128,
                                         config["num_experts_per_tok"], 8);
  experts.router.renormalizes = config["norm_topk_prob"].BoolOr(false);
  experts.activation = decoder.activation();
  const auto add_feed_forward = [&]() -> std::shared_ptr<const Branch> {
    if (!IsSparseQwenLayer(config, std::ssize(network.layers))) return decoder.AddMlp();
    return AddQwenMixture(decoder, experts, config["moe_intermediate_size"].IntOr(768, 1, kWidestLayer));
  };
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(ReadQwenWindow(config)))
    decoder.AddLayerOf([&] { return decoder.AddAttention(rotary, window); }, add_feed_forward);
  decoder.Finish();
}

}  // namespace ballast
