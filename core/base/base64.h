#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ballast {

std::string EncodeBase64(std::string_view bytes);
// Nothing if it has a character that is no digit.
std::optional<std::string> DecodeBase64(std::string_view text);

}  // namespace ballast
