#pragma once

#include <string>
#include <string_view>

#include "core/grammar/character_set.h"
#include "core/grammar/ebnf.h"
#include "core/grammar/regex_node.h"

namespace ballast {

// Where a text stands.
struct TextSetting {
  CharacterSet barred;   // What cannot be written as it is.
  bool escapes = false;  // Whether JSON's short escapes stand for some of those.
  std::string closing;   // The text that follows.
};

// The expression for one character of a set that is not empty.
std::string CharacterExpression(const CharacterSet& set);

// Returns an expression for a text that `regex` matches, and then the closing. Throws kInvalidArgument if it
// needs a character that cannot be written there.
std::string AddRegex(Ebnf& grammar, const RegexNode& regex, const TextSetting& setting);

}  // namespace ballast
