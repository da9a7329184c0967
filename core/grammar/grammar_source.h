#pragma once

#include <string>
#include <vector>

namespace ballast {

// What a reply's text must be, from its first character to its last, reasoning and tool calls included. The
// token that ends the reply is no part of it, and is allowed wherever the text is whole.
struct GrammarSource {
  // The JSON of one of XGrammar's structural-tag formats, such as {"type": "regex", "pattern": "[0-9]+"}.
  // They nest, so one may be put inside another. None of those that name tokens may be used.
  std::string format;
  // The special tokens that may be picked, by their spelling. Each counts as that text, as it does for the
  // reply's parser. Ordinary tokens may spell the same.
  std::vector<std::string> marks;
  // The start of the text, if that has been written for the model.
  std::string written;
};

}  // namespace ballast
