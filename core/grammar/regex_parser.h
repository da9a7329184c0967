#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "core/grammar/ebnf.h"
#include "core/grammar/regex_node.h"

namespace ballast {

enum class RegexMatch : uint8_t {
  kWhole,
  kAnywhere,  // As a schema's `pattern` does, unless it is anchored.
};

// Reads the syntax that Python and JavaScript share. Where they differ about a character, as \w and \W do
// beyond ASCII, that character is not matched. So the result's texts match in both.
//
// If it cannot be read or enforced, the result says what it has, as in "a look-ahead at character 3".
// The memory is counted against `grammar`.
std::variant<RegexNode, std::string> ParseRegex(std::string_view text, RegexMatch match, Ebnf& grammar);

}  // namespace ballast
