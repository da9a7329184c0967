#pragma once

#include <cstdint>
#include <functional>
#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/pattern.h"

namespace ballast {

// Bytes of the text that was given to the tokenizer, from `begin` up to `end`.
struct TextRange {
  std::string_view In(std::string_view text) const { return text.substr(begin, end - begin); }

  uint32_t begin = 0;
  uint32_t end = 0;
};

// How many code points valid UTF-8 has.
int64_t CountChars(std::string_view text);

// Text on its way through a tokenizer's stages.
struct TextPiece {
  TextPiece Part(size_t begin, size_t size) const {
    return {text.substr(begin, size), leads && begin == 0, origins == nullptr ? nullptr : origins + begin};
  }

  std::string_view text;
  bool leads = false;  // It starts where the whole input does.
  // For each byte, the character of the input that it was made from. Null unless tokens are being located.
  const TextRange* origins = nullptr;
};

// Takes pieces in order, and returns false once it has had enough.
using PieceSink = std::function<bool(TextPiece)>;

// Builds the text that a step makes of a piece, and carries the piece's origins over to it, as the tokenizers
// library does. Each `part` is a view into the piece's text.
class Rewriter {
 public:
  Rewriter(TextPiece source, std::pmr::memory_resource* heap)
      : source_(source), text_(heap), origins_(heap) {}

  std::string_view source() const { return source_.text; }
  bool traces() const { return source_.origins != nullptr; }
  std::pmr::memory_resource* heap() const { return text_.get_allocator().resource(); }

  // Makes room for as much text as the piece has.
  void Reserve();

  // Appends a part as it is.
  void Keep(std::string_view part);
  // Appends text that was made from the character at the start of `part`.
  void Put(std::string_view text, std::string_view part);
  // Appends the whole piece, with `replacement` for each match.
  void Replace(const Pattern& pattern, std::string_view replacement);

  // Valid until this changes. The piece that it was made from need not outlive it.
  TextPiece result() const { return {text_, source_.leads, traces() ? origins_.data() : nullptr}; }

 private:
  TextPiece source_;
  std::pmr::string text_;
  std::pmr::vector<TextRange> origins_;
};

}  // namespace ballast
