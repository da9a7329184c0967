#include "server/api/agents/framed_text.h"

#include <algorithm>

#include "core/base/format.h"
#include "server/api/openai/openai.h"

namespace ballast {
namespace {

constexpr size_t kFrameSliceBytes = 2048;

size_t SlicesOf(const FramedText& framed) { return framed.body.size() / kFrameSliceBytes + 1; }

// A slice starts at a character, since each is escaped by itself.
size_t SliceStart(std::string_view body, size_t slice) {
  size_t at = std::min(slice * kFrameSliceBytes, body.size());
  while (at > 0 && at < body.size() && (static_cast<uint8_t>(body[at]) & 0xc0) == 0x80) ++at;
  return at;
}

std::string SliceText(const FramedText& framed, size_t slice) {
  const size_t start = SliceStart(framed.body, slice);
  std::string body(framed.body.substr(start, SliceStart(framed.body, slice + 1) - start));
  if (framed.escapes) {
    const std::string quoted = Dump(body);
    body = quoted.substr(1, quoted.size() - 2);
  }
  return (slice == 0 ? framed.before : "") + body + (slice + 1 == SlicesOf(framed) ? framed.after : "");
}

}  // namespace

FramedText FramedText::In(const Json& object, std::string_view key) const {
  return {Format(R"({},"{}":{})", Unclosed(object), key, before), body, after + "}", escapes};
}

FramedText FramedText::InList() const { return {"[" + before, body, after + "]", escapes}; }

FramedText FramedText::AsEvent(std::string_view type) const {
  return {Format("event: {}\ndata: {}", type, before), body, after + "\n\n", escapes};
}

void FramedText::Write(ReplyText& text) const {
  text.AddEach(SlicesOf(*this), [framed = *this](size_t slice) { return SliceText(framed, slice); });
}

void WriteFramedList(size_t count, std::function<FramedText(size_t index)> make, ReplyText& text) {
  size_t slices = 0;
  for (size_t index = 0; index < count; ++index) slices += SlicesOf(make(index));
  text.AddEach(slices, [make = std::move(make), index = size_t{0}, slice = size_t{0}](size_t) mutable {
    const FramedText framed = make(index);
    std::string part = (index > 0 && slice == 0 ? "," : "") + SliceText(framed, slice);
    slice = (slice + 1) % SlicesOf(framed);
    if (slice == 0) ++index;
    return part;
  });
}

}  // namespace ballast
