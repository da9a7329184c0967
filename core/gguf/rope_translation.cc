#include <array>
#include <cmath>
#include <string>

#include "core/families/builder.h"
#include "core/gguf/decoder_translation.h"

namespace ballast {
namespace {

// The first of these keys that is above 0, or 0. Ollama's converter has names of its own, and writes 0 for
// what a model does not say.
double FirstPositive(Translation& gguf, std::initializer_list<std::string_view> keys) {
  double found = 0;
  for (const std::string_view key : keys) {
    const JsonValue value = gguf.Key(key);
    if (value.NumberOr(0) < 0) value.Refuse(JsonValue::Expecting("a number that is not below 0"));
    if (found == 0) found = value.NumberOr(0);
  }
  return found;
}

void TranslateYarn(Translation& gguf, double factor, nlohmann::json& rope) {
  const auto copy = [&](std::string_view field, std::initializer_list<std::string_view> keys) {
    if (const double value = FirstPositive(gguf, keys); value > 0) rope[field] = value;
  };
  rope["factor"] = factor;
  if (!rope.contains("original_max_position_embeddings"))
    rope["original_max_position_embeddings"] = gguf.Size("context_length");
  copy("beta_fast", {"rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast"});
  copy("beta_slow", {"rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow"});
  // llama.cpp has only the lower of the two, and takes the upper to be 1.
  rope["mscale"] = 1;
  copy("mscale", {"rope.scaling.mscale"});
  copy("mscale_all_dim", {"rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim"});
  if (const JsonValue truncate = gguf.Key("rope.scaling.yarn_truncate"); truncate.present())
    rope["truncate"] = truncate.Bool();
  for (const std::string_view key : {"rope.scaling.yarn_ext_factor", "rope.scaling.extrapolation_factor"})
    gguf.Key(key).RefuseUnless("1");

  // The converter also fills this key from attn_factor, which some models set to the inverse of YaRN's usual
  // gain. transformers does not read that field, and nor does llama.cpp.
  const double gain = FirstPositive(gguf, {"rope.scaling.yarn_attn_factor"});
  const bool is_inverse = gain < 1 && std::abs(gain * (0.1 * std::log(factor) + 1) - 1) < 1e-4;
  if (gain > 0 && !is_inverse) rope["attention_factor"] = gain;
}

// Ollama writes them empty for a Phi-3 that has none.
bool HasLongRopeFactors(const Translation& gguf) {
  const auto has_values = [&](const std::string& name) {
    return gguf.HasTensor(name) && !gguf.file().ReadFloats(name).empty();
  };
  return has_values("rope_factors_long.weight") || has_values("rope_factors_short.weight");
}

void TranslateLongRope(Translation& gguf, nlohmann::json& rope) {
  rope["long_factor"] = gguf.file().ReadFloats("rope_factors_long.weight");
  rope["short_factor"] = gguf.file().ReadFloats("rope_factors_short.weight");
  rope["attention_factor"] = gguf.Key("rope.scaling.attn_factor").PositiveOr(1);
  gguf.config["original_max_position_embeddings"] = gguf.Size("rope.scaling.original_context_length");
}

}  // namespace

nlohmann::json TranslateRope(Translation& gguf, int64_t head_size, double usual_base,
                             std::string_view usual_scaling) {
  nlohmann::json rope = {{"rope_theta", gguf.Key("rope.freq_base").PositiveOr(usual_base)}};
  // The family rounds the product down, so the share is of half a column more.
  if (const int64_t columns = gguf.Key("rope.dimension_count").IntOr(head_size, 1, head_size);
      columns < head_size)
    rope["partial_rotary_factor"] = (static_cast<double>(columns) + 0.5) / static_cast<double>(head_size);
  if (const int64_t trained = gguf.Key("rope.scaling.original_context_length").IntOr(0, 0, kLargestTable);
      trained > 0)
    rope["original_max_position_embeddings"] = trained;
  gguf.IgnoreTensors("rope_factors_long.weight");
  gguf.IgnoreTensors("rope_factors_short.weight");
  gguf.IgnoreKeys({"rope.scaling.finetuned", "rope.scaling.beta_fast", "rope.scaling.beta_slow"});

  constexpr auto kTypes = std::to_array<std::string_view>({"none", "default", "linear", "yarn", "longrope"});
  const JsonValue stated = gguf.Key("rope.scaling.type");
  std::string_view type = stated.StringOr("").empty() ? usual_scaling : kTypes[stated.OneOf(kTypes)];
  const double factor = FirstPositive(gguf, {"rope.scaling.factor", "rope.scale_linear"});
  if (type == "longrope" || HasLongRopeFactors(gguf)) {
    if (factor > 0) gguf.Key("rope.scaling.factor").RefuseUnless("1");
    type = "longrope";
    TranslateLongRope(gguf, rope);
  } else if (type == "yarn" && factor > 0) {
    TranslateYarn(gguf, factor, rope);
  } else if (type == "linear" && factor > 0) {
    rope["factor"] = factor;
  } else {
    type = "default";
  }
  if (type != "longrope") gguf.Key("rope.scaling.attn_factor").RefuseUnless("1");
  rope["rope_type"] = type;

  if (type != "longrope" && gguf.HasTensor("rope_freqs.weight")) {
    rope["frequency_divisors"] = gguf.file().ReadFloats("rope_freqs.weight");
    gguf.IgnoreTensors("rope_freqs.weight");
  }
  return rope;
}

}  // namespace ballast
