#include <array>
#include <cmath>

#include "core/families/decoder.h"

namespace ballast {
namespace {

// LongRoPE has one factor for each frequency while a sequence is within the trained context, and another once
// it is past that. Early checkpoints call it "su" or "yarn".
std::shared_ptr<const RotarySpec> ReadLongRope(Decoder& decoder) {
  constexpr std::array<std::string_view, 4> kTypes = {"default", "longrope", "su", "yarn"};
  const JsonValue& config = decoder.config();
  const JsonValue rope = decoder.RopeParameters();
  if (!RopeType(rope).present() || RopeType(rope).OneOf(kTypes) == 0) return decoder.ReadRope();

  RotarySpec rotary = ReadUnscaledRotary(config, rope, config["rope_theta"].PositiveOr(10'000),
                                         decoder.attention.head_size, 1);
  rotary.long_frequencies = SlowedBy(rope["long_factor"], rotary.frequencies);
  rotary.frequencies = SlowedBy(rope["short_factor"], rotary.frequencies);
  rotary.trained_context = config["original_max_position_embeddings"].IntOr(4096, 2, kLargestTable);

  Network& network = decoder.network();
  network.short_context = rotary.trained_context;
  const auto trained = static_cast<double>(rotary.trained_context);
  const double factor = rope["factor"].PositiveOr(static_cast<double>(network.context) / trained);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained));
  rotary.magnitude = static_cast<float>(rope["attention_factor"].PositiveOr(usual));
  return std::make_shared<const RotarySpec>(std::move(rotary));
}

}  // namespace

// Llama, with one matrix for the queries, keys and values, and one for the MLP's gate and its factor.
void DescribePhi3(const JsonValue& config, Network& network) {
  network.tokenizer = {.overrides_files = true};
  config["layer_types"].RefuseUnless("null");
  Decoder decoder(config, network,
                  {.vocabulary = 32'064,
                   .hidden = 3072,
                   .inner = 8192,
                   .context = 4096,
                   .pad_id = 32'000,
                   .epsilon = 1e-5,
                   .rotated_share = 1});
  const auto rotary = ReadLongRope(decoder);
  const AttentionSpec& heads = decoder.attention;
  const int64_t query = heads.heads * heads.head_size;
  const int64_t kv = heads.kv_heads * heads.head_size;

  for (const int64_t window : decoder.ReadWindows(config["sliding_window"].IntOr(0, 1, kLargestTable))) {
    const auto add_attention = [&] {
      auto attention = NextAttention(network, heads);
      attention->spec.window = window;
      attention->rotary = rotary;
      attention->projections = {
          AddLinear(network, decoder.InLayer("self_attn.qkv_proj"), network.hidden, query + 2 * kv)};
      attention->output_projection =
          AddLinear(network, decoder.InLayer("self_attn.o_proj"), query, network.hidden);
      return attention;
    };
    decoder.AddLayerOf(add_attention,
                       [&] { return decoder.AddMlp(decoder.inner(), {.gate = "", .up = "gate_up_proj"}); });
  }
  decoder.Finish();
}

}  // namespace ballast
