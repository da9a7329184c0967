#pragma once

#include <cstdint>
#include <memory_resource>
#include <string_view>
#include <vector>

#include "core/catalog/model.h"
#include "core/formats/json_value.h"

namespace ballast {

struct SampleLimit {
  int64_t tokens = 0;
  bool truncate = false;  // Whether a longer sample is cut. If not, it is refused.
};

// One line of training data, as tokens. One that is to be learned is its id, and one that is only read is
// ~id. The first is never learned, since nothing predicts it.
struct Sample {
  // `line` has text, a prompt and a completion, or messages. Throws with the field that is wrong.
  static Sample Read(const JsonValue& line, const Model& model, SampleLimit limit,
                     std::pmr::memory_resource* heap);

  int64_t learned() const;

  TokenIds tokens;
  bool truncated = false;
};

}  // namespace ballast
