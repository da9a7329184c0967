#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/catalog/model.h"
#include "core/memory/metered_resource.h"

namespace ballast {

struct SampleLimit {
  int64_t tokens = 0;
  bool truncate = false;  // Whether a longer sample is cut. If not, it is refused.
};

// One line of training data, as tokens. One that is to be learned is its id, and one that is only read is
// ~id. The first is never learned, since nothing predicts it.
struct Sample {
  // `text` is a JSON object with a text, a prompt and a completion, or messages, and `place` names it. Throws
  // with the field that is wrong.
  static Sample Read(std::string_view text, const std::string& place, const Model& model, SampleLimit limit,
                     MeteredResource& heap);

  int64_t learned() const;

  TokenIds tokens;
  bool truncated = false;
};

}  // namespace ballast
