#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ballast {

// A chat template shows tools' members in the order that they were sent.
using Json = nlohmann::ordered_json;

// A bound on what parsing the text takes, with the text. Throws kInvalidArgument if it is not UTF-8, or is
// nested too deeply or too wide for any request.
int64_t JsonParsingBytes(std::string_view text);
// Throws kInvalidArgument unless it is an object. Call JsonParsingBytes() first.
Json ParseJsonBody(std::string_view text);
// With what is not UTF-8 replaced.
std::string Dump(const Json& value);

// A place in a request's body, perhaps an empty one. Null counts as missing. Readers throw kInvalidArgument
// with its name, what was found and what was expected.
class Field {
 public:
  explicit Field(const Json& body) : value_(&body) {}

  Field operator[](std::string_view key) const;
  bool present() const { return value_ != nullptr && !value_->is_null(); }
  bool is_string() const { return present() && value_->is_string(); }
  bool is_array() const { return present() && value_->is_array(); }
  bool is_object() const { return present() && value_->is_object(); }
  const Json& json() const { return *value_; }

  const std::string& String() const;
  std::string StringOr(std::string_view fallback) const {
    return present() ? String() : std::string(fallback);
  }
  std::optional<std::string> OptionalString() const {
    return present() ? std::optional(String()) : std::nullopt;
  }
  std::optional<int64_t> Integer() const;
  std::optional<double> Number() const;
  bool BoolOr(bool fallback) const;
  // Of a list; 0 if it is missing.
  size_t Size() const;
  Field At(size_t index) const;
  // The JSON text of an object, or nothing if it is missing.
  std::string ObjectText() const;

  [[noreturn]] void Refuse(std::string_view problem) const;

 private:
  Field(const Json* value, std::string name) : value_(value), name_(std::move(name)) {}

  const Json* value_;
  std::string name_;
};

}  // namespace ballast
