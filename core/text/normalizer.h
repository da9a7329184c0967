#pragma once

#include <functional>
#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/json_value.h"

namespace ballast {

// The `normalizer` stage of tokenizer.json. Text must be valid UTF-8.
class Normalizer {
 public:
  using Step = std::function<void(std::string_view text, std::pmr::string& out)>;

  Normalizer() = default;
  explicit Normalizer(const JsonValue& stage);

  // The result is `text` itself, or lives in `storage`.
  std::string_view Apply(std::string_view text, std::pmr::string& storage) const;

  // Of its tables.
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<Step> steps_;
  int64_t bytes_ = 0;
};

// Appends the lower case of each character.
void AppendLowercase(std::string_view text, std::pmr::string& out);

}  // namespace ballast
