#include "core/plan/sentence_pooling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/formats/json_value.h"

namespace ballast {
namespace {

using Mode = SentencePooling::Mode;

std::vector<Mode> ReadModes(const JsonValue& config) {
  constexpr std::array<std::string_view, 6> kNames = {
      "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"};
  constexpr std::array<std::string_view, 6> kFlags = {
      "pooling_mode_cls_token",           "pooling_mode_max_tokens",
      "pooling_mode_mean_tokens",         "pooling_mode_mean_sqrt_len_tokens",
      "pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"};
  std::vector<Mode> modes;
  for (const JsonValue& name : config["pooling_mode"].AsList())
    modes.push_back(static_cast<Mode>(name.OneOf(kNames)));
  if (modes.size() > kNames.size()) config["pooling_mode"].Refuse("which repeats a mode");
  if (!modes.empty()) return modes;
  for (size_t i = 0; i < kFlags.size(); ++i) {
    if (config[kFlags[i]].BoolOr(false)) modes.push_back(static_cast<Mode>(i));
  }
  return modes.empty() ? std::vector{Mode::kMean} : modes;
}

void Pool(Mode mode, const float* states, int64_t width, std::span<const uint8_t> attended, float* out) {
  float total = 0;
  for (int64_t token = 0; token < std::ssize(attended); ++token) {
    if (attended[token] == 0) continue;
    const float* state = states + token * width;
    const float weight = mode == Mode::kWeightedMean ? static_cast<float>(token + 1) : 1;
    for (int64_t i = 0; i < width; ++i) {
      if (total == 0 || mode == Mode::kLast) {
        out[i] = state[i] * weight;
      } else if (mode == Mode::kMax) {
        out[i] = std::max(out[i], state[i]);
      } else if (mode != Mode::kFirst) {
        out[i] += state[i] * weight;
      }
    }
    total += weight;
  }
  if (mode == Mode::kFirst || mode == Mode::kMax || mode == Mode::kLast) return;
  const float divisor = mode == Mode::kMeanSqrtLength ? std::sqrt(total) : total;
  for (int64_t i = 0; i < width; ++i) out[i] /= divisor;
}

}  // namespace

bool SentencePooling::IsPooled(const JsonValue& modules) {
  return std::ranges::any_of(modules.AsList(), [](const JsonValue& module) {
    return module["type"].String().ends_with(".Pooling");
  });
}

SentencePooling SentencePooling::Read(const Reader& read, int64_t context, bool causal) {
  SentencePooling pooling{.modes = {causal ? Mode::kLast : Mode::kMean}};
  for (const JsonValue& module : read("modules.json", false).AsList()) {
    const std::string type = module["type"].String();
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind == "Transformer") {
      module["path"].RefuseUnless(R"("")");
    } else if (kind == "Pooling") {
      const std::string path = module["path"].String();
      if (path.find('/') != std::string::npos || path == "..")
        module["path"].Refuse("but a subfolder is expected");
      const JsonValue config = read(Path(path) / "config.json", true);
      pooling.modes = ReadModes(config);
      pooling.pools_prompt = config["include_prompt"].BoolOr(true);
    } else if (kind == "Normalize") {
      pooling.normalize = true;
    } else {
      module["type"].Refuse("which is not supported; supported are: Transformer, Pooling, Normalize");
    }
  }
  const JsonValue prompting = read("config_sentence_transformers.json", false);
  if (prompting["prompts"].present()) {
    for (const auto& [name, text] : prompting["prompts"].Members()) pooling.prompts[name] = text.StringOr("");
  }
  if (const JsonValue name = prompting["default_prompt_name"]; name.present()) {
    if (!pooling.prompts.contains(pooling.default_prompt.emplace(name.String())))
      name.Refuse("which is not among the prompts");
  }
  const JsonValue settings = read("sentence_bert_config.json", false);
  pooling.lowercase = settings["do_lower_case"].BoolOr(false);
  const JsonValue tokenizer = read("tokenizer_config.json", false);
  tokenizer["truncation_side"].RefuseUnless(R"("right")");
  const auto most = static_cast<double>(context);
  pooling.longest_text = static_cast<int64_t>(
      std::min(most, settings["max_seq_length"].PositiveOr(tokenizer["model_max_length"].PositiveOr(most))));
  return pooling;
}

void SentencePooling::Apply(const float* states, int64_t width, std::span<const uint8_t> attended,
                            float* out) const {
  for (int64_t i = 0; i < std::ssize(modes); ++i) Pool(modes[i], states, width, attended, out + i * width);
  if (normalize) ScaleToUnitLength({out, modes.size() * width});
}

std::string_view SentencePooling::Prompt(const std::optional<std::string>& name) const {
  if (!name) return default_prompt ? std::string_view(prompts.at(*default_prompt)) : "";
  using Names = std::vector<std::string_view>;
  const bool document = *name == "document" || *name == "passage";

  for (const std::string_view candidate :
       document ? Names{*name, "document", "passage", "corpus"} : Names{*name}) {
    const auto found = prompts.find(candidate);
    if (found != prompts.end()) return found->second;
  }
  if (document || *name == "query") return "";
  Names known = {"query", "document"};
  for (const auto& [other, text] : prompts) {
    if (std::ranges::count(known, other) == 0) known.push_back(other);
  }
  FailArgument("the model has no prompt {}; {}", Quoted(*name), Suggestion(*name, known));
}

void ScaleToUnitLength(std::span<float> embedding) {
  const double length =
      std::sqrt(std::inner_product(embedding.begin(), embedding.end(), embedding.begin(), 0.0));
  for (float& value : embedding) value = static_cast<float>(value / std::max(length, 1e-12));
}

}  // namespace ballast
