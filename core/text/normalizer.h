#pragma once

#include <functional>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/json_value.h"
#include "core/text/text_piece.h"

namespace ballast {

// The `normalizer` stage of tokenizer.json. Text must be valid UTF-8.
class Normalizer {
 public:
  using Step = std::function<void(Rewriter& out)>;

  Normalizer() = default;
  explicit Normalizer(std::span<const JsonValue> steps);

  // Makes it lower the case before anything else, unless one of its steps is Lowercase.
  void LowercaseFirst();

  // Hands the result to `sink`, and returns what that does.
  bool Apply(TextPiece piece, std::pmr::memory_resource* heap, const PieceSink& sink) const;

 private:
  std::vector<Step> steps_;
  bool lowercases_ = false;
};

// Appends the lower case of each character.
void AppendLowercase(std::string_view text, std::pmr::string& out);

}  // namespace ballast
