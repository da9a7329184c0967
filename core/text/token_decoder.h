#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/json_value.h"

namespace ballast {

// The `decoder` stage of tokenizer.json, one token at a time, so that text can stream.
class TokenDecoder {
 public:
  using Step = std::function<std::string(std::string token, bool first)>;

  TokenDecoder() = default;
  explicit TokenDecoder(const JsonValue& stage);

  // The bytes that a token adds, which may be part of a character. `first` if no text precedes it.
  std::string Decode(std::string_view token, bool first) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace ballast
