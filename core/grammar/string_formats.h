#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// A regular expression for the usual texts of a schema's `format`, all of which are valid. Nothing if the
// format is not known.
std::optional<std::string> FormatRegex(std::string_view format);

// Whether JSON Schema defines this format although FormatRegex() has nothing for it.
bool IsUnenforcedFormat(std::string_view format);

// `pattern`, unless it is one that a common library writes with a look-ahead. Then it is one with none, whose
// texts all match the first.
std::string WithoutLookAhead(std::string_view pattern);

}  // namespace ballast
