#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "core/formats/json_cursor.h"

namespace ballast {

// A chat template shows tools' members in the order that they were sent.
using Json = nlohmann::ordered_json;

// Bounds on the memory that a body takes.
struct JsonCost {
  int64_t parsing = 0;  // While it is parsed, with its text.
  int64_t kept = 0;     // Afterwards, as a request for the engine.
};

// Throws kInvalidArgument if the text is not UTF-8, or is nested too deeply or too wide for any request.
JsonCost MeasureJson(std::string_view text, std::string_view what = "the body");
// With what is not UTF-8 replaced.
std::string Dump(const Json& value);

// The cursor for a request's body or a line of training data, which outlives it. Its readers throw
// kInvalidArgument.
class Field : public JsonCursor<Field, Json> {
 public:
  explicit Field(const Json& body) : JsonCursor(&body) {}

  // Nothing if it is missing. Clients send whole numbers as 2.0 too.
  std::optional<int64_t> Integer() const;
  // The JSON text of an object, or nothing if it is missing.
  std::string ObjectText() const;

  [[noreturn]] void Refuse(std::string_view problem) const;
  static std::string Expecting(std::string_view what);
};

}  // namespace ballast
