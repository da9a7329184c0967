#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ballast {

inline constexpr std::string_view kReplacementChar = "\xEF\xBF\xBD";

struct Utf8Char {
  static constexpr int32_t kInvalid = -1;
  static constexpr int32_t kCutShort = -2;  // Well formed so far, but the text ends.

  int32_t code;
  size_t size;  // For a bad sequence, the bytes that one replacement character stands for.

  bool valid() const { return code >= 0; }
};

// The character that non-empty `text` starts with.
Utf8Char FirstChar(std::string_view text);

// The character that non-empty, valid `text` ends with.
Utf8Char LastChar(std::string_view text);

// The length of the longest valid prefix.
size_t ValidUtf8Prefix(std::string_view text);

std::string EncodeUtf8(int32_t code);

// `text` with each bad sequence replaced by U+FFFD.
std::string RepairUtf8(std::string_view text);

// Some editors begin a UTF-8 file with one.
inline std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// How many cells of a terminal `text` takes, and its longest start that fits in `cells`.
int64_t CellsOf(std::string_view text);
std::string CutToCells(std::string_view text, int64_t cells);

}  // namespace ballast
