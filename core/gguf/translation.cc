#include "core/gguf/translation.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/error.h"
#include "core/families/builder.h"

namespace ballast {
namespace {

struct Architecture {
  std::string_view name;
  void (*translate)(Translation&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
#define ARCHITECTURE(name, translate) {name, translate},
#include "core/gguf/architectures.inc"
#undef ARCHITECTURE
});

void RequireWholeModel(const GgufFile& file) {
  const std::string& path = file.path().native();
  const std::string type = file.metadata["general.type"].StringOr("model");
  if (type == "adapter")
    FailFile("{} is a LoRA adapter in GGUF's form, which is not supported; use the adapter as PEFT saved it",
             path);
  if (type == "mmproj" || file.metadata["general.architecture"].StringOr("") == "clip")
    FailFile("{} is a projector for images or sound; serve the model's own GGUF file", path);
  if (type != "model") FailFile("{} is not a model: its general.type is {}", path, Quoted(type));
  if (file.checkpoint.tensors.empty())
    FailFile("{} has no tensors, so it is at most a vocabulary; serve the model's own GGUF file", path);
}

// The value, as JSON, at which a key changes nothing in any architecture.
std::string_view NeutralValueOf(std::string_view key) {
  constexpr auto kZero = std::to_array<std::string_view>(
      {"expert_count", "expert_used_count", "expert_group_count", "expert_group_used_count",
       "expert_shared_feed_forward_length", "attention.sliding_window", "attention.max_alibi_bias",
       "attention.clamp_kqv", "attn_logit_softcapping", "final_logit_softcapping", "nextn_predict_layers",
       "pooling_type"});
  if (key == "attention.causal") return "true";
  return std::ranges::count(kZero, key) > 0 ? "0" : "null";
}

// Ollama's files describe their towers for images and sound, which no text passes through.
bool IsHarmlessKey(const std::string& key) {
  constexpr auto kGlobs =
      std::to_array<const char*>({"vocab_size", "tensor_data_layout", "vision.*", "audio.*", "mm.*",
                                  "*_token_id", "*_token_index", "spatial_merge_size"});
  return std::ranges::any_of(kGlobs, [&](const char* glob) { return fnmatch(glob, key.c_str(), 0) == 0; });
}

}  // namespace

Translation::Translation(const GgufFile& file)
    : ignored_tensors{"v.*", "a.*", "mm.*", "mtp.*", "*vision_tower.*"}, file_(file) {
  RequireWholeModel(file);
  std::vector<std::string_view> names;
  names.reserve(std::size(kArchitectures));
  for (const Architecture& known : kArchitectures) names.push_back(known.name);
  const Architecture& own = kArchitectures[file.metadata["general.architecture"].OneOf(names)];
  architecture_ = own.name;
  own.translate(*this);
  RefuseUnreadKeys();
}

JsonValue Translation::Key(std::string_view key) {
  read_.emplace(key);
  return file_.metadata[Format("{}.{}", architecture_, key)];
}

int64_t Translation::Size(std::string_view key) { return Key(key).Int(1, kLargestTable); }

std::vector<int64_t> Translation::PerLayer(std::string_view key, int64_t layers) {
  const auto number = [](const JsonValue& item) {
    return item.present() && item.json().is_boolean() ? int64_t{item.Bool()} : item.Int(0, kLargestTable);
  };
  const JsonValue value = Key(key);
  if (value.is_array() && std::cmp_less(value.Size(), layers))
    value.Refuse(Format("but there are {} layers", layers));
  std::vector<int64_t> numbers(layers);
  for (int64_t layer = 0; layer < layers; ++layer)
    numbers[layer] = number(value.is_array() ? value.At(layer) : value);
  return numbers;
}

int64_t Translation::Uniform(std::string_view key, int64_t fallback) {
  const JsonValue value = Key(key);
  if (!value.present()) return fallback;
  const std::vector<int64_t> numbers = PerLayer(key, std::max<int64_t>(std::ssize(value.AsList()), 1));
  if (std::ranges::count(numbers, numbers[0]) != std::ssize(numbers))
    value.Refuse("which is not supported; it must be the same in every layer");
  return numbers[0];
}

void Translation::IgnoreKeys(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) read_.emplace(key);
}

int64_t Translation::SizeOfTensor(std::string_view name, size_t dimension) const {
  const auto found = file_.checkpoint.tensors.find(name);
  if (found == file_.checkpoint.tensors.end())
    FailFile("{}: tensor '{}' is missing", file_.path().native(), name);
  const Shape& shape = found->second.shape;
  if (dimension >= shape.size() || shape[dimension] < 1 || shape[dimension] > kLargestTable) {
    FailFile("{}: tensor '{}' has shape {}, which it cannot have in a {} model", file_.path().native(), name,
             FormatShape(shape), architecture_);
  }
  return shape[dimension];
}

TensorRule& Translation::Name(std::string ours, std::string theirs) {
  return rules.emplace_back(TensorRule{.ours = std::move(ours), .theirs = std::move(theirs)});
}

void Translation::RefuseUnreadKeys() const {
  const std::string prefix = architecture_ + ".";
  for (const auto& item : file_.metadata.json().items()) {
    const std::string& name = item.key();
    // These rotate the weights of a model of any architecture.
    if (name.starts_with("prism.hadamard.")) file_.metadata[name].RefuseUnless("null");
    if (!name.starts_with(prefix)) continue;
    const std::string key = name.substr(prefix.size());
    if (!read_.contains(key) && !IsHarmlessKey(key)) file_.metadata[name].RefuseUnless(NeutralValueOf(key));
  }
}

}  // namespace ballast
