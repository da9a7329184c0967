#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/formats/json_value.h"

namespace ballast {

// What a classifier's logits mean.
struct Scoring {
  enum class Function : uint8_t { kNone, kSigmoid, kSoftmax };

  // `settings` is config_sentence_transformers.json, which may be empty.
  static Scoring Read(const JsonValue& config, const JsonValue& settings, int64_t count);
  static void Apply(Function function, std::span<const float> logits, std::span<float> scores);

  std::vector<std::string> labels;
  Function of_labels = Function::kSoftmax;     // As transformers' pipeline.
  Function of_relevance = Function::kSigmoid;  // As sentence-transformers' CrossEncoder.
};

}  // namespace ballast
