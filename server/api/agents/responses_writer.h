#pragma once

#include <deque>
#include <memory>
#include <string>

#include "core/chat/call_id.h"
#include "server/admission/allowance.h"
#include "server/api/agents/framed_text.h"
#include "server/api/agents/item_writer.h"
#include "server/api/agents/responses_request.h"

namespace ballast {

// Writes a reply as one of OpenAI's responses, or as the events of one. A stream's closing events repeat its
// items, so it keeps them, and its request must have `keeps_text`.
class ResponsesWriter final : public ItemWriter {
 public:
  // `memory` covers the echo.
  ResponsesWriter(bool stream, ResponseEcho echo, std::shared_ptr<const Grants> memory);

  // Ends a stream that has begun.
  void Fail(const Error& error, ReplyText& text);

 private:
  void WriteWhole(const GeneratedPiece& piece, const std::vector<ReplyItem>& items, ReplyText& text) override;
  void Begin(const GeneratedPiece& first, ReplyText& text) override;
  void Open(size_t index, const ReplyItem& first, ReplyText& text) override;
  void Extend(size_t index, const ReplyItem& part, ReplyText& text) override;
  void Close(size_t index, ReplyItem::Kind kind, bool cut, ReplyText& text) override;
  void End(const GeneratedPiece& last, ReplyText& text) override;

  std::string ItemId(size_t index, ReplyItem::Kind kind) const;
  // An item without its text, and with it.
  Json ItemHead(size_t index, const ReplyItem& item, std::string_view status) const;
  FramedText Item(size_t index, const ReplyItem& item, bool cut) const;
  // `outcome` has the status, and what goes with that.
  template <typename Items>
  void WriteResponse(const Json& outcome, const Items& items, ReplyText& text) const;

  // The first members of the next event: of any, and of one about an item's text.
  Json NextEvent(std::string_view type);
  Json NextTextEvent(std::string_view type, size_t index);
  void WriteResponseEvent(std::string_view type, const Json& outcome, ReplyText& text);
  void WriteItemEvent(std::string_view type, size_t index, const FramedText& item, ReplyText& text);

  const std::shared_ptr<const Grants> memory_;
  const ResponseEcho echo_;
  const std::string id_;
  const int64_t created_;
  const CallIds call_ids_;
  int64_t events_ = 0;
  std::deque<ReplyItem> output_;  // A stream's.
};

}  // namespace ballast
