#include "core/chat/argument_readers.h"

#include <nlohmann/json.hpp>

#include "core/base/format.h"

namespace ballast {

ReadProgress JsonCopier::Step(ReplyCursor& text, std::pmr::string& json) {
  if (text.empty()) return text.last() ? ReadProgress::kBroken : ReadProgress::kWaiting;
  const char byte = text.front();
  const bool closes = byte == '}' || byte == ']';
  if (in_string_) {
    in_string_ = escaped_ || byte != '"';
    escaped_ = !escaped_ && byte == '\\';
  } else if (byte == '<') {
    return ReadProgress::kBroken;  // A mark, which has come too early.
  } else if (depth_ == 0 && (closes || byte == ',')) {
    return ReadProgress::kDone;  // After a number or a word.
  } else {
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    if (closes) --depth_;
  }
  json += text.Take(1);
  const bool whole = depth_ == 0 && !in_string_ && (closes || byte == '"');
  return whole ? ReadProgress::kDone : ReadProgress::kGoing;
}

bool IsJsonText(std::string_view text, std::pmr::memory_resource* heap) {
  // This stands for the parser's own two buffers.
  std::pmr::string buffers(heap);
  buffers.reserve(4 * text.size());
  // The parser takes a zero byte for the end, and passes over a byte order mark.
  return text.find('\0') == std::string_view::npos && !text.starts_with('\xEF') &&
         nlohmann::json::accept(text);
}

void AppendJsonEscaped(std::string_view text, std::pmr::string& json) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  for (const char byte : text) {
    if (const size_t at = kEscaped.find(byte); at != std::string_view::npos) {
      json += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += Format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
}

std::string_view JsonWordFor(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

}  // namespace ballast
