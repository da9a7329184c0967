#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// Byte-level BPE spells each byte as one printable character.
std::string_view ByteLevelSpelling(uint8_t byte);

// The bytes that `token` spells, or nothing if it has a character outside that alphabet.
std::optional<std::string> ByteLevelBytes(std::string_view token);

}  // namespace ballast
