#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string_view>

#include "core/formats/json_value.h"

namespace ballast {

class OnigurumaRegex;

// A regular expression over valid UTF-8. Copies share the compiled form. Thread-safe.
//
// Those of a tokenizer's file are in Oniguruma's dialect, as in the tokenizers library. The others are in
// PCRE2's, which is faster and close to Python's.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // Finds the matches in one text, in order. An empty match counts, unless another has just ended there.
  class Scan {
   public:
    Scan(const Pattern& pattern, std::string_view text, std::pmr::memory_resource* heap)
        : pattern_(pattern), text_(text), heap_(heap) {}

    std::optional<Match> Next();

   private:
    const Pattern& pattern_;
    std::string_view text_;
    std::pmr::memory_resource* heap_;
    std::optional<size_t> last_end_;
  };

  // In PCRE2's dialect. It never matches the empty text.
  explicit Pattern(std::string_view regex) : Pattern(regex, false) {}
  static Pattern Literal(std::string_view text) { return {text, true}; }
  // Reads {"String": ...} or {"Regex": ...}.
  static Pattern Read(const JsonValue& pattern);
  // A bound on the memory that Read() takes for a regular expression.
  static int64_t BytesFor(std::string_view regex);

  // The first match at or after `from`. What a long search needs is charged to `heap`. Throws
  // kResourceExhausted for one that takes too long.
  std::optional<Match> Find(std::string_view text, size_t from,
                            std::pmr::memory_resource* heap = std::pmr::get_default_resource()) const;

 private:
  struct Compiled;

  Pattern() = default;
  Pattern(std::string_view source, bool literal);

  // One of the two is set.
  std::shared_ptr<const Compiled> compiled_;
  std::shared_ptr<const OnigurumaRegex> oniguruma_;
};

// Unicode's White_Space property.
bool IsWhiteSpace(int32_t code);
// The bytes of white space that valid `text` starts with, and ends with.
size_t LeadingSpace(std::string_view text);
size_t TrailingSpace(std::string_view text);

}  // namespace ballast
