#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ballast::jinja {

struct Token {
  enum class Kind : uint8_t { kText, kOpenOutput, kOpenTag, kClose, kName, kString, kNumber, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;
  int32_t line = 0;
};

// With trim_blocks and lstrip_blocks, as transformers sets them. The last token is kEnd. Throws
// kFailedPrecondition.
std::vector<Token> Tokenize(std::string_view source);

// Whether a name in the template's code is `variable`, other than as an attribute. A template that cannot be
// read is taken to name it, so that rendering reports the real fault.
bool NamesVariable(std::string_view source, std::string_view variable);

// Without Python's white space, or else without the `characters`, at either end.
std::string_view StripText(std::string_view text, bool left, bool right,
                           const std::string_view* characters = nullptr);

}  // namespace ballast::jinja
