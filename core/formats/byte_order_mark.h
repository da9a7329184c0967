#pragma once

#include <string_view>

namespace ballast {

// Some editors begin a UTF-8 file with one.
inline std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace ballast
