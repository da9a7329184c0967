#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/formats/json_cursor.h"
#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// The cursor for files. It keeps its document alive, and its readers throw kFailedPrecondition with the
// file's name.
class JsonValue : public JsonCursor<JsonValue, nlohmann::json> {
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

  // What the whole document is charged.
  int64_t charged_bytes() const;

  // As opposed to null.
  bool missing() const { return value_ == nullptr; }

  int64_t Int(int64_t least, int64_t most) const;
  int64_t IntOr(int64_t fallback, int64_t least, int64_t most) const {
    return present() ? Int(least, most) : fallback;
  }
  double PositiveOr(double fallback) const;
  std::vector<JsonValue> Items() const;
  std::vector<std::pair<std::string, JsonValue>> Members() const;
  // Items(), with a lone value as a list of one and nothing as an empty list.
  std::vector<JsonValue> AsList() const;

  // The index of this string in `supported`.
  size_t OneOf(std::span<const std::string_view> supported) const;

  // Throws unless it is absent, null or equal to the JSON text `neutral`.
  void RefuseUnless(std::string_view neutral) const;

  // Throws "FILE: FIELD is VALUE, <problem>".
  [[noreturn]] void Refuse(std::string_view problem) const;
  static std::string Expecting(std::string_view what);

 private:
  struct Document;

  std::shared_ptr<const Document> document_;
};

}  // namespace ballast
