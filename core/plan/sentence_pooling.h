#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/formats/json_value.h"
#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// How a sentence-transformers folder turns text into tokens, and token states into one embedding.
struct SentencePooling {
  enum class Mode : uint8_t { kFirst, kMax, kMean, kMeanSqrtLength, kWeightedMean, kLast };

  // Gives a JSON file of the folder, or an empty value if it is not there and not required.
  using Reader = std::function<JsonValue(const Path& name, bool required)>;

  // Whether modules.json has a Pooling module.
  static bool IsPooled(const JsonValue& modules);
  // With no modules.json it is the plain mean, or a causal model's last token, as in sentence-transformers.
  static SentencePooling Read(const Reader& read, int64_t context, bool causal);

  // The text to put before each input. "query" and "document" are always known, as in sentence-transformers'
  // encode_query and encode_document. Throws kInvalidArgument.
  std::string_view Prompt(const std::optional<std::string>& name) const;

  // Writes modes.size() * width floats. `states` has `width` floats for each entry of `attended`, of which
  // at least one is not 0.
  void Apply(const float* states, int64_t width, std::span<const uint8_t> attended, float* out) const;

  std::vector<Mode> modes = {Mode::kMean};  // Their results are joined.
  bool normalize = false;
  bool lowercase = false;
  std::map<std::string, std::string, std::less<>> prompts;
  std::optional<std::string> default_prompt;  // Its name.
  bool pools_prompt = true;
  int64_t longest_text = 0;  // In tokens; longer text is cut.
};

void ScaleToUnitLength(std::span<float> embedding);

}  // namespace ballast
