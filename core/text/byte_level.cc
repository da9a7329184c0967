#include "core/text/byte_level.h"

#include <array>

#include "core/base/utf8.h"

namespace ballast {
namespace {

// Printable Latin-1 bytes stand for themselves; the other 68 take the codes from 256 on.
struct Alphabet {
  Alphabet() {
    bytes.fill(-1);
    int32_t next = 256;
    for (int32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const int32_t code = printable ? byte : next++;
      spellings[byte] = EncodeUtf8(code);
      bytes[code] = byte;
    }
  }

  std::array<std::string, 256> spellings;
  std::array<int32_t, 256 + 68> bytes{};
};

const Alphabet& TheAlphabet() {
  static const Alphabet alphabet;
  return alphabet;
}

}  // namespace

std::string_view ByteLevelSpelling(uint8_t byte) { return TheAlphabet().spellings[byte]; }

std::optional<std::string> ByteLevelBytes(std::string_view token) {
  const auto& bytes = TheAlphabet().bytes;
  std::string out;
  while (!token.empty()) {
    const Utf8Char next = FirstChar(token);
    if (!next.valid() || next.code >= std::ssize(bytes) || bytes[next.code] < 0) return std::nullopt;
    out += static_cast<char>(bytes[next.code]);
    token.remove_prefix(next.size);
  }
  return out;
}

}  // namespace ballast
