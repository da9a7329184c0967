#pragma once

#include <string>
#include <string_view>

#include "core/formats/json_value.h"
#include "core/text/text_piece.h"

namespace ballast {

// SentencePiece's normalization rules, as a Precompiled step holds them: a double-array trie of byte strings,
// and then the replacements, each ended by a zero.
class CharacterMap {
 public:
  explicit CharacterMap(const JsonValue& encoded);

  // As the tokenizers library does it: by short grapheme clusters, and else by characters.
  void Apply(Rewriter& out) const;

 private:
  // Appends the replacement of the shortest start of `text` that has one. False if none has.
  bool Replace(std::string_view text, Rewriter& out) const;
  uint32_t Unit(size_t index) const;

  std::string data_;
  size_t trie_bytes_ = 0;
};

}  // namespace ballast
