#pragma once

#include <string>

#include "core/chat/call_id.h"
#include "server/api/agents/framed_text.h"
#include "server/api/agents/item_writer.h"

namespace ballast {

// Writes a reply as one of Anthropic's messages, or as the events of one. A stream keeps none of its text.
class MessagesWriter final : public ItemWriter {
 public:
  explicit MessagesWriter(const GenerateRequest& request);

  // Ends a stream that has begun.
  static void Fail(const Error& error, ReplyText& text);

 private:
  void WriteWhole(const GeneratedPiece& piece, const std::vector<ReplyItem>& items, ReplyText& text) override;
  void Begin(const GeneratedPiece& first, ReplyText& text) override;
  void Open(size_t index, const ReplyItem& first, ReplyText& text) override;
  void Extend(size_t index, const ReplyItem& part, ReplyText& text) override;
  void Close(size_t index, ReplyItem::Kind kind, bool cut, ReplyText& text) override;
  void End(const GeneratedPiece& last, ReplyText& text) override;

  // The message without its content; why it stopped; a call's block without its input.
  Json Head(const GeneratedPiece& piece) const;
  Json StopOf(const GeneratedPiece& last) const;
  Json CallHead(size_t index, const ReplyItem& call) const;
  // A call is `broken` if its arguments are not a JSON object.
  FramedText Block(size_t index, const ReplyItem& item, bool broken) const;

  const std::string model_;
  const bool has_stops_;  // If not, a stop string is the model's own way to end its turn.
  const std::string id_;
  const CallIds call_ids_;
};

// An error as Anthropic's API gives it.
int AnthropicStatusOf(const Error& error);
Json AnthropicErrorObject(const Error& error);

}  // namespace ballast
