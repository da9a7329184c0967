#include "core/catalog/sentence_pooling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"
#include "core/kernels/average.h"
#include "core/kernels/matmul.h"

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

// Each token weighs as much as its number in the sequence.
void AverageByPosition(const SentencePooling::Sequence& sequence, std::span<float> out) {
  std::ranges::fill(out, 0);
  float total = 0;
  for (int64_t token = sequence.unpooled; token < sequence.states.count; ++token) {
    if (sequence.attended[token] == 0) continue;
    const auto weight = static_cast<float>(token + 1);
    for (size_t i = 0; i < out.size(); ++i) out[i] += sequence.states[token][i] * weight;
    total += weight;
  }
  for (float& value : out) value /= total;
}

void Pool(Mode mode, const SentencePooling::Sequence& sequence, std::span<float> out) {
  const Rows states = sequence.states.Slice(sequence.unpooled, sequence.states.count - sequence.unpooled);
  const std::span attended = sequence.attended.subspan(sequence.unpooled);
  if (mode == Mode::kWeightedMean) {
    AverageByPosition(sequence, out);
  } else if (mode == Mode::kMean || mode == Mode::kMeanSqrtLength) {
    AverageRows(states, attended, out.data());
    const float factor =
        mode == Mode::kMean ? 1 : std::sqrt(static_cast<float>(std::ranges::count(attended, 1)));
    for (float& value : out) value *= factor;
  } else {
    const int64_t first = std::ranges::find(attended, 1) - attended.begin();
    std::copy_n(states[first], out.size(), out.begin());
    for (int64_t token = first + 1; mode != Mode::kFirst && token < states.count; ++token) {
      if (attended[token] == 0) continue;
      for (size_t i = 0; i < out.size(); ++i)
        out[i] = mode == Mode::kMax ? std::max(out[i], states[token][i]) : states[token][i];
    }
  }
}

// What Apply() works in: two matrices that the modules read and write in turn, and a buffer for weights.
struct ModuleRoom {
  ModuleRoom(const SentencePooling& pooling, int64_t hidden) : widest(std::ssize(pooling.modes) * hidden) {
    for (const SentencePooling::Module& module : pooling.modules) {
      const auto* dense = std::get_if<DenseModule>(&module);
      if (dense == nullptr) continue;
      rows = kLeastTokensToPack - 1;  // The most that the streaming kernel is meant for.
      widest = std::max(widest, dense->outputs());
      buffer = std::max(buffer, dense->buffer_floats());
    }
  }

  int64_t floats() const { return 2 * rows * widest + buffer; }

  int64_t rows = 1;
  int64_t widest;
  int64_t buffer = 0;
};

// The last part of the name of a module's class.
std::string ModuleKind(const JsonValue& module) {
  constexpr auto kKinds =
      std::to_array<std::string_view>({"Transformer", "Pooling", "Dense", "Normalize", "Dropout"});
  const JsonValue type = module["type"];
  const std::string& name = type.String();
  std::string kind = name.starts_with("sentence_transformers.") ? name.substr(name.rfind('.') + 1) : "";
  if (std::ranges::count(kKinds, kind) == 0)
    type.Refuse("which is not supported; supported are: " + Joined(kKinds));
  return kind;
}

std::string ModuleFolder(const JsonValue& module) {
  std::string path = module["path"].String();
  if (path.find('/') != std::string::npos || path == "..")
    module["path"].Refuse("but a subfolder is expected");
  return path;
}

void CheckModules(const JsonValue& list, const Network& network) {
  constexpr size_t kMostModules = 32;
  constexpr auto kLeading = std::to_array<std::string_view>({"Transformer", "Pooling"});
  const std::vector<JsonValue> modules = list.AsList();
  if (modules.size() > kMostModules) list.Refuse(Format("which has more than {} modules", kMostModules));
  for (size_t i = 0; i < modules.size(); ++i) {
    const std::string kind = ModuleKind(modules[i]);
    const bool placed = i < kLeading.size() ? kind == kLeading[i] : std::ranges::count(kLeading, kind) == 0;
    if (!placed)
      modules[i]["type"].Refuse("which is out of place; the order is: Transformer, Pooling, then any others");
  }
  if (!modules.empty()) modules[0]["path"].RefuseUnless(R"("")");
  if (modules.size() == 1 && network.task == Task::kEmbed) list.Refuse("which has no Pooling module");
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
    if (module["type"].String().ends_with(".Pooling")) return Path(ModuleFolder(module)) / kConfigFile;
  }
  return std::nullopt;
}

SentencePooling SentencePooling::Read(const Files& files, ModelSource& source, const Network& network,
                                      int64_t context, MemoryManager& memory) {
  SentencePooling pooling{.modes = {network.causal ? Mode::kLast : Mode::kMean}};
  CheckModules(files.modules, network);
  if (files.pooling.present()) {
    pooling.modes = ReadModes(files.pooling);
    pooling.pools_prompt = files.pooling["include_prompt"].BoolOr(true);
  }
  for (const JsonValue& module : files.modules.AsList()) {
    const std::string kind = ModuleKind(module);
    if (kind == "Normalize") pooling.modules.emplace_back(Normalize());
    if (kind == "Dense")
      pooling.modules.emplace_back(
          DenseModule(source, ModuleFolder(module), pooling.Width(network.hidden), memory));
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

int64_t SentencePooling::Width(int64_t hidden) const {
  int64_t width = std::ssize(modes) * hidden;
  for (const Module& module : modules) {
    if (const auto* dense = std::get_if<DenseModule>(&module)) width = dense->outputs();
  }
  return width;
}

int64_t SentencePooling::DefaultWidth(int64_t hidden) const {
  return std::min(Width(hidden), kept_width.value_or(kSaturated));
}

int64_t SentencePooling::WorkingBytes(int64_t hidden) const { return 4 * ModuleRoom(*this, hidden).floats(); }

void SentencePooling::Apply(std::span<const Sequence> sequences) const {
  if (sequences.empty()) return;
  const int64_t hidden = sequences[0].states.width;
  const ModuleRoom room(*this, hidden);
  std::vector<float> memory(room.floats());
  for (int64_t first = 0; first < std::ssize(sequences); first += room.rows) {
    Rows x{memory.data(), std::min(room.rows, std::ssize(sequences) - first), std::ssize(modes) * hidden,
           room.widest};
    float* spare = x[room.rows];
    for (int64_t row = 0; row < x.count; ++row) {
      for (int64_t i = 0; i < std::ssize(modes); ++i)
        Pool(modes[i], sequences[first + row], std::span(x[row] + i * hidden, hidden));
    }
    for (const Module& module : modules) {
      if (const auto* dense = std::get_if<DenseModule>(&module)) {
        const Rows y{spare, x.count, dense->outputs(), room.widest};
        dense->Apply(x, y, std::span(memory).last(room.buffer));
        spare = std::exchange(x, y).data;
      } else {
        for (int64_t row = 0; row < x.count; ++row) ScaleToUnitLength(std::span(x[row], x.width));
      }
    }
    for (int64_t row = 0; row < x.count; ++row)
      std::copy_n(x[row], x.width, sequences[first + row].embedding);
  }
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
