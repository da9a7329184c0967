#pragma once

#include <string>

namespace ballast {

// What a reply's text must be, from its first character to its last, reasoning and tool calls included. The
// token that ends the reply is no part of it, and is allowed wherever the text is whole. A special token is
// allowed only if it is one of the dialect's marks, and then counts as its spelling, as it does for the
// reply's parser.
struct GrammarSource {
  // In XGrammar's EBNF, starting at the rule `root`. It names no token.
  std::string ebnf;
  // The start of the text, if that has been written for the model.
  std::string written;
};

}  // namespace ballast
