#include "core/base/utf8.h"

#include <utf8proc.h>

#include <array>

namespace ballast {

Utf8Char FirstChar(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xc2 || lead > 0xf4) return {Utf8Char::kInvalid, 1};
  const size_t size = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  uint8_t high = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  int32_t code = lead & (0x7f >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Utf8Char::kCutShort, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Utf8Char::kInvalid, i};
    code = (code << 6) | (byte & 0x3f);
    low = 0x80;
    high = 0xbf;
  }
  return {code, size};
}

Utf8Char LastChar(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (static_cast<uint8_t>(text[start]) & 0xc0) == 0x80) --start;
  return FirstChar(text.substr(start));
}

size_t ValidUtf8Prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = FirstChar(text.substr(at));
    if (!next.valid()) break;
    at += next.size;
  }
  return at;
}

std::string EncodeUtf8(int32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

std::string RepairUtf8(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Utf8Char next = FirstChar(text);
    out += next.valid() ? text.substr(0, next.size) : kReplacementChar;
    text.remove_prefix(next.size);
  }
  return out;
}

int64_t CellsOf(std::string_view text) {
  int64_t cells = 0;
  for (; !text.empty(); text.remove_prefix(FirstChar(text).size))
    cells += utf8proc_charwidth(FirstChar(text).code);
  return cells;
}

std::string CutToCells(std::string_view text, int64_t cells) {
  size_t end = 0;
  while (end < text.size()) {
    const size_t size = FirstChar(text.substr(end)).size;
    cells -= CellsOf(text.substr(end, size));
    if (cells < 0) break;
    end += size;
  }
  return std::string(text.substr(0, end));
}

}  // namespace ballast
