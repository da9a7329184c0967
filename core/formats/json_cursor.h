#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// A place in a JSON document, perhaps an empty one, which knows its own name, as in `rope.factors[2]`. Null
// counts as missing. A reader that does not find what it expects throws, with the name and what is there.
//
// A model's files and a request's body differ in who is at fault, and so in the error. `Self` is the cursor
// for one of them, and has:
//
//   [[noreturn]] void Refuse(std::string_view problem) const;
//   static std::string Expecting(std::string_view what);  // The problem, if `what` is "a string".
//
// Its source file instantiates this from json_cursor-inl.h, which spares the others the JSON library's
// header.
template <typename Self, typename Json>
class JsonCursor {
 public:
  // A member of an object. Any member of what is missing is missing too.
  Self operator[](std::string_view key) const;
  // Of a list; 0 if it is missing.
  size_t Size() const;
  Self At(size_t index) const;

  bool present() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // Only if it is there.
  const Json& json() const { return *value_; }

  double Number() const;
  bool Bool() const;
  // It lasts as long as the document.
  const std::string& String() const;

  double NumberOr(double fallback) const { return present() ? Number() : fallback; }
  bool BoolOr(bool fallback) const { return present() ? Bool() : fallback; }
  std::string StringOr(std::string_view fallback) const {
    return present() ? String() : std::string(fallback);
  }
  std::optional<double> OptionalNumber() const { return present() ? std::optional(Number()) : std::nullopt; }
  std::optional<std::string> OptionalString() const {
    return present() ? std::optional(String()) : std::nullopt;
  }

 protected:
  [[noreturn]] void Expect(std::string_view what) const;

  const Json* value_ = nullptr;
  std::string name_;  // Empty for the whole document.

 private:
  friend Self;
  explicit JsonCursor(const Json* root = nullptr) : value_(root) {}

  Self Child(const Json* value, std::string name) const;
};

}  // namespace ballast
