#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// A place in a JSON document, perhaps an empty one. Readers throw kFailedPrecondition with the file, the
// field, what was expected and what was found. Those ending in Or treat null like a missing field.
class JsonValue {
 public:
  // A parsed document takes at most this many times its text.
  static constexpr int64_t kExpansion = 48;

  // `source` names the text in messages. `charge` is held as long as any value from it.
  static JsonValue Parse(std::string_view text, std::string source, Reservation charge = {});

  // Parses part of a file, or all of it, charged as metadata.
  static JsonValue Read(const File& file, int64_t offset, int64_t bytes, MemoryManager& memory);
  static JsonValue Read(const Path& path, MemoryManager& memory);

  JsonValue() = default;
  JsonValue(nlohmann::json&& document, std::string source, Reservation charge);

  JsonValue operator[](std::string_view key) const;

  // What the whole document is charged.
  int64_t charged_bytes() const;

  bool missing() const { return value_ == nullptr; }
  bool present() const;  // Neither missing nor null.
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  int64_t Int(int64_t least, int64_t most) const;
  double Number() const;
  bool Bool() const;
  std::string String() const;
  std::vector<JsonValue> Items() const;
  std::vector<std::pair<std::string, JsonValue>> Members() const;

  int64_t IntOr(int64_t fallback, int64_t least, int64_t most) const {
    return present() ? Int(least, most) : fallback;
  }
  double NumberOr(double fallback) const { return present() ? Number() : fallback; }
  double PositiveOr(double fallback) const;
  bool BoolOr(bool fallback) const { return present() ? Bool() : fallback; }
  std::string StringOr(std::string_view fallback) const {
    return present() ? String() : std::string(fallback);
  }

  // Items(), with a lone value as a list of one and nothing as an empty list.
  std::vector<JsonValue> AsList() const;

  // The index of this string in `supported`.
  size_t OneOf(std::span<const std::string_view> supported) const;

  // Throws unless it is absent, null or equal to the JSON text `neutral`.
  void RefuseUnless(std::string_view neutral) const;

  // Throws "FILE: FIELD is VALUE, <problem>".
  [[noreturn]] void Refuse(std::string_view problem) const;

 private:
  struct Document;

  JsonValue Child(const nlohmann::json* value, std::string field) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_ = nullptr;
  std::string field_;
};

}  // namespace ballast
