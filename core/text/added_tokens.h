#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/pre_tokenizer.h"
#include "core/text/vocabulary.h"

namespace ballast {

struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool single_word = false;  // It does not match inside a word.
  bool strips_left = false;  // It takes the white space on that side with it.
  bool strips_right = false;
  bool normalized = false;  // It is looked for after the text has been normalized.
  bool stays_text = false;  // Where a text spells it, it is tokenized like any other words.
};

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenMatcher {
 public:
  // Takes a token with the text that it stands for, which includes any white space that it strips.
  using TokenSink = std::function<bool(TokenId, TextPiece)>;

  void Add(AddedToken token);

  // Hands over the tokens and the text between them, in order, until either sink returns false.
  bool Split(TextPiece piece, const PieceSink& on_text, const TokenSink& on_token) const;

 private:
  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // Longest first.
};

}  // namespace ballast
