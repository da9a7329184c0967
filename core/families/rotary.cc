#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/families/builder.h"

namespace ballast {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Slows a frequency by `factor`, except for the share `kept` of it.
float Blend(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * kept + frequency / factor * (1 - kept));
}

void ScaleLikeLlama3(const JsonValue& rope, double trained_context, RotarySpec& rotary) {
  const double factor = rope["factor"].PositiveOr(0);
  const double low = rope["low_freq_factor"].PositiveOr(0);
  const double high = rope["high_freq_factor"].PositiveOr(0);
  if (high <= low) rope["high_freq_factor"].Refuse("but it must be above low_freq_factor");
  for (float& frequency : rotary.frequencies) {
    frequency = Blend(frequency, factor, (trained_context * frequency / kTurn - low) / (high - low));
  }
}

void ScaleLikeYarn(const JsonValue& rope, double base, double trained_context, double factor,
                   RotarySpec& rotary) {
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  // The pair of columns that turns this many times over the trained context.
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(trained_context / (turns * kTurn)) / std::log(base);
  };
  double first = pair_turning(rope["beta_fast"].PositiveOr(32));
  double last = pair_turning(rope["beta_slow"].PositiveOr(1));
  if (rope["truncate"].BoolOr(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (first == last) last += 0.001;
  for (size_t i = 0; i < rotary.frequencies.size(); ++i) {
    rotary.frequencies[i] =
        Blend(rotary.frequencies[i], factor, 1 - (static_cast<double>(i) - first) / (last - first));
  }
  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const double above = rope["mscale"].NumberOr(0);
  const double below = rope["mscale_all_dim"].NumberOr(0);
  rotary.magnitude = static_cast<float>(
      rope["attention_factor"].PositiveOr(above != 0 && below != 0 ? gain(above) / gain(below) : gain(1)));
}

}  // namespace

std::vector<float> SlowedBy(const JsonValue& factors, std::vector<float> frequencies) {
  const std::vector<JsonValue> items = factors.Items();
  if (items.size() != frequencies.size())
    factors.Refuse(Format("but a head has {} pairs of columns that turn", frequencies.size()));
  for (size_t i = 0; i < items.size(); ++i) frequencies[i] /= static_cast<float>(items[i].PositiveOr(0));
  return frequencies;
}

JsonValue RopeType(const JsonValue& rope) { return rope[rope["rope_type"].present() ? "rope_type" : "type"]; }

RotarySpec ReadUnscaledRotary(const JsonValue& config, const JsonValue& rope, double base, int64_t head_size,
                              std::optional<double> rotated_share) {
  base = rope["rope_theta"].PositiveOr(base);
  for (const std::string_view per_layer : {"full_attention", "sliding_attention"})
    rope[per_layer].RefuseUnless("null");
  const JsonValue share = (rope["partial_rotary_factor"].present() ? rope : config)["partial_rotary_factor"];
  // This type stops the slowest pairs of a whole head, where the others spread all speeds over a part of it.
  const bool proportional = RopeType(rope).StringOr("") == "proportional";
  if (!rotated_share && !proportional) share.RefuseUnless("1");
  const double part = share.PositiveOr(rotated_share.value_or(1));
  if (part > 1) share.Refuse("but it must be at most 1");
  const auto turning = static_cast<int64_t>(static_cast<double>(head_size) * part);
  const int64_t columns = proportional ? head_size : turning;
  if (columns < 2 || columns % 2 != 0)
    share.Refuse(Format("and RoPE cannot pair up {} of a head's {} columns", columns, head_size));

  RotarySpec rotary{.head_size = head_size};
  for (int64_t column = 0; column < columns; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(columns);
    rotary.frequencies.push_back(column + 2 > turning ? 0 : 1 / std::pow(static_cast<float>(base), exponent));
  }
  return rotary;
}

std::shared_ptr<const RotarySpec> ReadRotary(const JsonValue& config, const JsonValue& rope, double base,
                                             int64_t head_size, Network& network,
                                             std::optional<double> rotated_share) {
  int64_t& context = network.context;
  base = rope["rope_theta"].PositiveOr(base);
  RotarySpec rotary = ReadUnscaledRotary(config, rope, base, head_size, rotated_share);
  // "dynamic" departs from the default only past max_position_embeddings, which no sequence reaches.
  constexpr std::array<std::string_view, 6> kTypes = {"default", "dynamic", "linear",
                                                      "llama3",  "yarn",    "proportional"};
  const JsonValue type_name = RopeType(rope);
  const std::string_view type = type_name.present() ? kTypes[type_name.OneOf(kTypes)] : "default";
  const auto stated = static_cast<double>(context);
  const double trained = config["original_max_position_embeddings"].PositiveOr(
      rope["original_max_position_embeddings"].PositiveOr(stated));
  if (type == "linear") {
    for (float& frequency : rotary.frequencies) frequency = Blend(frequency, rope["factor"].PositiveOr(0), 0);
  } else if (type == "proportional") {
    for (float& frequency : rotary.frequencies) frequency = Blend(frequency, rope["factor"].PositiveOr(1), 0);
  } else if (type == "llama3") {
    ScaleLikeLlama3(rope, trained, rotary);
  } else if (type == "yarn") {
    const double factor = rope["factor"].PositiveOr(stated / trained);
    ScaleLikeYarn(rope, base, trained, factor, rotary);
    context = std::max(context, static_cast<int64_t>(std::min<double>(trained * factor, kLargestTable)));
  }
  // No published configuration has this field. A GGUF file has Llama 3's scaling in this form.
  if (const JsonValue divisors = rope["frequency_divisors"]; divisors.present())
    rotary.frequencies = SlowedBy(divisors, rotary.frequencies);
  return std::make_shared<const RotarySpec>(std::move(rotary));
}

}  // namespace ballast
