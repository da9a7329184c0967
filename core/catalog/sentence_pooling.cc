#include "core/catalog/sentence_pooling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"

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

// The modules that can be followed, in the only order in which each has an effect.
constexpr auto kModules = std::to_array<std::string_view>({"Transformer", "Pooling", "Normalize"});

// Returns how many there are.
size_t CheckModules(const JsonValue& list, const Network& network) {
  const std::vector<JsonValue> modules = list.AsList();
  for (size_t i = 0; i < modules.size(); ++i) {
    const JsonValue type = modules[i]["type"];
    const std::string& name = type.String();
    const std::string kind =
        name.starts_with("sentence_transformers.") ? name.substr(name.rfind('.') + 1) : "";
    if (std::ranges::count(kModules, kind) == 0)
      type.Refuse("which is not supported; supported are: " + Joined(kModules));
    if (i >= kModules.size() || kind != kModules[i])
      type.Refuse("which is out of place; the order is: " + Joined(kModules));
  }
  if (!modules.empty()) modules[0]["path"].RefuseUnless(R"("")");
  if (modules.size() == 1 && network.task == Task::kEmbed) list.Refuse("which has no Pooling module");
  return modules.size();
}

void RefuseArgumentsExcept(const JsonValue& arguments, std::initializer_list<std::string_view> harmless) {
  if (!arguments.present()) return;
  for (const auto& [name, value] : arguments.Members()) {
    // sentence-transformers takes no trust_remote_code from a file.
    if (name != "trust_remote_code" && std::ranges::count(harmless, name) == 0) value.RefuseUnless("null");
  }
}

void CheckTransformer(const JsonValue& settings, const Network& network) {
  const JsonValue task = settings["transformer_task"];
  const bool scores = network.task == Task::kClassify && task.StringOr("") == "sequence-classification";
  if (!scores) task.RefuseUnless(R"("feature-extraction")");
  settings["module_output_name"].RefuseUnless(scores ? R"("scores")" : R"("token_embeddings")");
  settings["tokenizer_name_or_path"].RefuseUnless("null");

  if (const JsonValue modalities = settings["modality_config"]; modalities.present()) {
    if (modalities["message"].present())
      modalities["message"].Refuse(
          "which puts each text through the chat template, and that is not supported");
    RefuseArgumentsExcept(modalities, {"text"});
    modalities["text"]["method"].RefuseUnless(R"("forward")");
    modalities["text"]["method_output_name"].OneOf(
        std::array<std::string_view, 1>{scores ? "logits" : "last_hidden_state"});
  }
  if (const JsonValue processing = settings["processing_kwargs"]; processing.present()) {
    RefuseArgumentsExcept(processing["common"], {"padding"});
    RefuseArgumentsExcept(processing["text"], {"padding"});
  }
  for (const std::string_view key : {"model_kwargs", "model_args"}) {
    RefuseArgumentsExcept(settings[key], {"dtype", "torch_dtype", "attn_implementation", "device_map",
                                          "low_cpu_mem_usage", "use_safetensors", "add_pooling_layer"});
  }
  for (const std::string_view key : {"processor_kwargs", "tokenizer_args"})
    RefuseArgumentsExcept(settings[key], {"model_max_length", "padding_side", "use_fast"});
  for (const std::string_view key : {"config_kwargs", "config_args"})
    RefuseArgumentsExcept(settings[key], {"use_cache"});
}

int64_t ReadLongestText(const SentencePooling::Files& files, int64_t context) {
  const JsonValue& settings = files.transformer;
  const auto most = static_cast<double>(context);
  for (const JsonValue& length :
       {settings["tokenizer_args"]["model_max_length"], settings["processor_kwargs"]["model_max_length"],
        settings["max_seq_length"], files.tokenizer["model_max_length"]}) {
    if (length.present()) return static_cast<int64_t>(std::min(most, length.PositiveOr(most)));
  }
  return context;
}

}  // namespace

bool SentencePooling::IsPooled(const JsonValue& modules) { return PoolingFile(modules).has_value(); }

std::optional<Path> SentencePooling::PoolingFile(const JsonValue& modules) {
  for (const JsonValue& module : modules.AsList()) {
    if (!module["type"].String().ends_with(".Pooling")) continue;
    const std::string path = module["path"].String();
    if (path.find('/') != std::string::npos || path == "..")
      module["path"].Refuse("but a subfolder is expected");
    return Path(path) / kConfigFile;
  }
  return std::nullopt;
}

SentencePooling SentencePooling::Read(const Files& files, const Network& network, int64_t context) {
  SentencePooling pooling{.modes = {network.causal ? Mode::kLast : Mode::kMean}};
  pooling.normalize = CheckModules(files.modules, network) == kModules.size();
  if (files.pooling.present()) {
    pooling.modes = ReadModes(files.pooling);
    pooling.pools_prompt = files.pooling["include_prompt"].BoolOr(true);
  }

  if (const JsonValue prompts = files.model["prompts"]; prompts.present()) {
    for (const auto& [name, text] : prompts.Members()) pooling.prompts[name] = text.StringOr("");
  }
  if (const JsonValue name = files.model["default_prompt_name"]; name.present()) {
    if (!pooling.prompts.contains(pooling.default_prompt.emplace(name.String())))
      name.Refuse("which is not among the prompts");
  }
  if (const JsonValue width = files.model["truncate_dim"]; width.present())
    pooling.kept_width = width.Int(1, kSaturated);

  CheckTransformer(files.transformer, network);
  pooling.lowercase = files.transformer["do_lower_case"].BoolOr(false);
  pooling.longest_text = ReadLongestText(files, context);
  return pooling;
}

void SentencePooling::RequireKnown() const {
  if (!problem.empty()) FailFile("{}", problem);
}

int64_t SentencePooling::DefaultWidth(int64_t hidden) const {
  return std::min(std::ssize(modes) * hidden, kept_width.value_or(kSaturated));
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
