#include "core/text/text_piece.h"

#include <algorithm>
#include <optional>

namespace ballast {

int64_t CountChars(std::string_view text) {
  return std::ranges::count_if(text, [](uint8_t byte) { return (byte & 0xc0) != 0x80; });
}

void Rewriter::Reserve() {
  text_.reserve(source_.text.size());
  if (traces()) origins_.reserve(source_.text.size());
}

void Rewriter::Keep(std::string_view part) {
  text_ += part;
  if (!traces()) return;
  const TextRange* first = source_.origins + (part.data() - source_.text.data());
  origins_.insert(origins_.end(), first, first + part.size());
}

void Rewriter::Put(std::string_view text, std::string_view part) {
  text_ += text;
  if (traces()) origins_.resize(text_.size(), source_.origins[part.data() - source_.text.data()]);
}

void Rewriter::Replace(const Pattern& pattern, std::string_view replacement) {
  const std::string_view text = source_.text;
  size_t at = 0;
  Pattern::Scan scan(pattern, text, heap());
  while (const std::optional<Pattern::Match> match = scan.Next()) {
    Keep(text.substr(at, match->begin - at));
    Put(replacement,
        text.substr(std::max<size_t>(match->end, 1) - 1));  // It stands for the match's last character.
    at = match->end;
  }
  Keep(text.substr(at));
}

}  // namespace ballast
