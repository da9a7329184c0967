#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "core/formats/json_value.h"

namespace ballast {

// A regular expression over valid UTF-8, with Unicode classes as the tokenizers library reads them.
// Copies share the compiled form. Thread-safe.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  explicit Pattern(std::string_view regex) : Pattern(regex, false) {}
  static Pattern Literal(std::string_view text) { return {text, true}; }

  // Reads {"String": ...} or {"Regex": ...}.
  static Pattern Read(const JsonValue& pattern);

  // The first match that is not empty, at or after `from`.
  std::optional<Match> Find(std::string_view text, size_t from) const;

  // Appends `text`, with every match replaced, to `out`.
  template <typename String>
  void Replace(std::string_view text, std::string_view replacement, String& out) const {
    size_t at = 0;
    while (const std::optional<Match> match = Find(text, at)) {
      out.append(text.substr(at, match->begin - at)).append(replacement);
      at = match->end;
    }
    out.append(text.substr(at));
  }

 private:
  struct Compiled;

  Pattern(std::string_view source, bool literal);

  std::shared_ptr<const Compiled> compiled_;
};

// Unicode's White_Space property.
bool IsWhiteSpace(int32_t code);

// The bytes of white space that valid `text` starts with, and ends with.
size_t LeadingSpace(std::string_view text);
size_t TrailingSpace(std::string_view text);

}  // namespace ballast
