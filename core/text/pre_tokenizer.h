#pragma once

#include <functional>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "core/formats/json_value.h"
#include "core/text/text_piece.h"

namespace ballast {

// The `pre_tokenizer` stage of tokenizer.json: it cuts normalized text into words.
class PreTokenizer {
 public:
  using Step = std::function<bool(TextPiece, std::pmr::memory_resource*, const PieceSink&)>;

  PreTokenizer() = default;
  explicit PreTokenizer(std::span<const JsonValue> steps);

  // False if the sink stopped it.
  bool Split(TextPiece piece, std::pmr::memory_resource* heap, const PieceSink& sink) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace ballast
