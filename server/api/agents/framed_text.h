#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/http/json_body.h"
#include "server/http/reply_text.h"

namespace ballast {

// JSON around one text that may be long. That is not copied, and is written a slice at a time, so it must
// last until it has been taken.
struct FramedText {
  // The text as a JSON string, and a text that is JSON already.
  static FramedText String(std::string_view text) { return {"\"", text, "\"", true}; }
  static FramedText Raw(std::string_view json) { return {"", json, "", false}; }

  // This as the last member of an object that has others, as the one item of a list, and as a server-sent
  // event.
  FramedText In(const Json& object, std::string_view key) const;
  FramedText InList() const;
  FramedText AsEvent(std::string_view type) const;

  void Write(ReplyText& text) const;

  std::string before;
  std::string_view body;
  std::string after;
  bool escapes = false;
};

// Writes them with commas between. Each is made again when its turn comes, so that they never all exist.
void WriteFramedList(size_t count, std::function<FramedText(size_t index)> make, ReplyText& text);

}  // namespace ballast
