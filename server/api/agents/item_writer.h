#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/scheduler/request_trace.h"
#include "core/tasks/requests.h"
#include "server/http/reply_text.h"

namespace ballast {

// One of a reply's items, or in a stream, more of one.
struct ReplyItem {
  enum class Kind : uint8_t { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string text;  // Or a call's arguments.
  std::string name;  // A call's, in its first part.
};

// Cuts a chat's reply into items that follow one another, as Responses and Messages both have it. Only the
// port's thread uses it.
class ItemWriter {
 public:
  explicit ItemWriter(bool stream) : stream_(stream) {}
  virtual ~ItemWriter() = default;

  // It takes the piece's text. This must last until what it writes has been taken, and only then get the next
  // piece. If it is no stream, there is one piece.
  void Add(GeneratedPiece& piece, const Timings& timings, ReplyText& text);

 protected:
  // What each is given lasts until what it writes has been taken.

  virtual void WriteWhole(const GeneratedPiece& piece, const std::vector<ReplyItem>& items,
                          ReplyText& text) = 0;

  // A stream has Begin(); then for each item Open(), Extend() for each part with text, and Close(); then
  // End(). An item is `cut` if the reply reached its length in it.
  virtual void Begin(const GeneratedPiece& first, ReplyText& text) = 0;
  virtual void Open(size_t index, const ReplyItem& first, ReplyText& text) = 0;
  virtual void Extend(size_t index, const ReplyItem& part, ReplyText& text) = 0;
  virtual void Close(size_t index, ReplyItem::Kind kind, bool cut, ReplyText& text) = 0;
  virtual void End(const GeneratedPiece& last, ReplyText& text) = 0;

  static bool IsCut(const GeneratedPiece& last);
  // The request's, as of the last piece.
  const Timings& timings() const { return timings_; }

 private:
  void TakeParts(GeneratedPiece& piece);

  const bool stream_;
  std::vector<ReplyItem> parts_;  // The last piece's.
  Timings timings_;
  bool begun_ = false;
  size_t opened_ = 0;
  std::optional<ReplyItem::Kind> open_;
};

}  // namespace ballast
