#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ballast {

// The form that an answer must have. In a chat it holds from the end of the model's reasoning.
struct Constraint {
  enum class Kind : uint8_t {
    kJsonObject,  // Any JSON object.
    kSchema,      // JSON that the JSON Schema in `text` allows.
    kRegex,       // What the regular expression in `text` matches whole.
    kChoice,      // One of `choices`.
  };

  Kind kind = Kind::kJsonObject;
  std::string text;
  std::vector<std::string> choices;
};

}  // namespace ballast
