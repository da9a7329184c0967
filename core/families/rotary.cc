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

std::shared_ptr<const RotarySpec> ReadRotary(const JsonValue& config, const JsonValue& rope, double base,
                                             int64_t head_size, Network& network) {
  int64_t& context = network.context;
  base = rope["rope_theta"].PositiveOr(base);
  config["partial_rotary_factor"].RefuseUnless("1");
  for (const std::string_view per_layer : {"full_attention", "sliding_attention"})
    rope[per_layer].RefuseUnless("null");
  rope["partial_rotary_factor"].RefuseUnless("1");

  RotarySpec rotary;
  for (int64_t column = 0; column < head_size; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(head_size);
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }

  // "dynamic" departs from the default only past max_position_embeddings, which no sequence reaches.
  constexpr std::array<std::string_view, 5> kTypes = {"default", "dynamic", "linear", "llama3", "yarn"};
  const JsonValue type_name = rope[rope["rope_type"].present() ? "rope_type" : "type"];
  const std::string_view type = type_name.present() ? kTypes[type_name.OneOf(kTypes)] : "default";
  const auto stated = static_cast<double>(context);
  const double trained = config["original_max_position_embeddings"].PositiveOr(
      rope["original_max_position_embeddings"].PositiveOr(stated));
  if (type == "linear") {
    for (float& frequency : rotary.frequencies) frequency = Blend(frequency, rope["factor"].PositiveOr(0), 0);
  } else if (type == "llama3") {
    ScaleLikeLlama3(rope, trained, rotary);
  } else if (type == "yarn") {
    const double factor = rope["factor"].PositiveOr(stated / trained);
    ScaleLikeYarn(rope, base, trained, factor, rotary);
    context = std::max(context, static_cast<int64_t>(std::min<double>(trained * factor, kLargestTable)));
  }
  return std::make_shared<const RotarySpec>(std::move(rotary));
}

}  // namespace ballast
