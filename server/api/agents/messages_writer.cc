#include "server/api/agents/messages_writer.h"

#include "server/api/openai/openai.h"

namespace ballast {
namespace {

// Nothing is signed, but some clients send a thinking block back only if it has a signature.
constexpr std::string_view kSignature = "unsigned";
constexpr int kOverloadedStatus = 529;

// The three counts of input add up to the prompt. Caching costs nothing, so none counts as written.
Json MessageUsage(const GeneratedPiece& piece) {
  return {{"input_tokens", piece.prompt_tokens - piece.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", piece.cached_tokens},
          {"output_tokens", piece.generated_tokens},
          {"output_tokens_details", {{"thinking_tokens", piece.reasoning_tokens}}}};
}

void WriteMessageEvent(const Json& event, ReplyText& text) {
  FramedText{Dump(event)}.AsEvent(event["type"].get<std::string>()).Write(text);
}

void WriteBlockDelta(size_t index, std::string_view type, std::string_view key, std::string_view more,
                     ReplyText& text) {
  FramedText::String(more)
      .In({{"type", type}}, key)
      .In({{"type", "content_block_delta"}, {"index", index}}, "delta")
      .AsEvent("content_block_delta")
      .Write(text);
}

std::string_view AnthropicErrorType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 408:
      return "timeout_error";
    case 413:
      return "request_too_large";
    case 500:
      return "api_error";
    case kOverloadedStatus:
      return "overloaded_error";
    default:
      return "invalid_request_error";
  }
}

}  // namespace

MessagesWriter::MessagesWriter(const GenerateRequest& request)
    : ItemWriter(request.stream),
      model_(request.model.name),
      has_stops_(!request.stops.empty()),
      id_(NewReplyId("msg_")) {}

Json MessagesWriter::Head(const GeneratedPiece& piece) const {
  return {{"id", id_},
          {"type", "message"},
          {"role", "assistant"},
          {"model", model_},
          {"usage", MessageUsage(piece)},
          {"stop_reason", nullptr},
          {"stop_sequence", nullptr}};
}

Json MessagesWriter::StopOf(const GeneratedPiece& last) const {
  Json stop = {{"stop_reason", "end_turn"}, {"stop_sequence", nullptr}};
  if (last.finish == FinishReason::kLength) stop["stop_reason"] = "max_tokens";
  if (last.finish == FinishReason::kContext) stop["stop_reason"] = "model_context_window_exceeded";
  if (last.finish == FinishReason::kToolCalls) stop["stop_reason"] = "tool_use";
  if (last.finish == FinishReason::kStop && has_stops_ && !last.stop_text.empty())
    stop = {{"stop_reason", "stop_sequence"}, {"stop_sequence", last.stop_text}};
  return stop;
}

Json MessagesWriter::CallHead(size_t index, const ReplyItem& call) const {
  return {{"type", "tool_use"},
          {"id", "toolu_" + call_ids_.Of(static_cast<int64_t>(index))},
          {"name", call.name}};
}

FramedText MessagesWriter::Block(size_t index, const ReplyItem& item, bool broken) const {
  if (item.kind == ReplyItem::Kind::kCall) {
    // The input must be an object. This is the one that Anthropic advises for arguments that are not.
    const FramedText wrapped{R"({"INVALID_JSON":")", item.text, R"("})", true};
    return (broken ? wrapped : FramedText::Raw(item.text)).In(CallHead(index, item), "input");
  }
  if (item.kind == ReplyItem::Kind::kText)
    return FramedText::String(item.text).In({{"type", "text"}}, "text");
  return FramedText::String(item.text).In({{"type", "thinking"}, {"signature", kSignature}}, "thinking");
}

void MessagesWriter::WriteWhole(const GeneratedPiece& piece, const std::vector<ReplyItem>& items,
                                ReplyText& text) {
  Json head = Head(piece);
  head.update(StopOf(piece));
  head["timings"] = TimingsObject(timings());
  text.Add(Unclosed(head) + R"(,"content":[)");
  std::vector<bool> broken;
  broken.reserve(items.size());
  for (const ReplyItem& item : items)
    broken.push_back(item.kind == ReplyItem::Kind::kCall &&
                     !(item.text.starts_with('{') && Json::accept(item.text)));
  WriteFramedList(
      items.size(),
      [this, &items, broken](size_t index) { return Block(index, items[index], broken[index]); }, text);
  text.Add("]}");
}

void MessagesWriter::Begin(const GeneratedPiece& first, ReplyText& text) {
  Json message = Head(first);
  message["content"] = Json::array();
  WriteMessageEvent({{"type", "message_start"}, {"message", message}}, text);
}

void MessagesWriter::Open(size_t index, const ReplyItem& first, ReplyText& text) {
  Json block = {{"type", "text"}, {"text", ""}};
  if (first.kind == ReplyItem::Kind::kReasoning)
    block = {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}};
  if (first.kind == ReplyItem::Kind::kCall) {
    block = CallHead(index, first);
    block["input"] = Json::object();
  }
  WriteMessageEvent({{"type", "content_block_start"}, {"index", index}, {"content_block", block}}, text);
}

void MessagesWriter::Extend(size_t index, const ReplyItem& part, ReplyText& text) {
  switch (part.kind) {
    case ReplyItem::Kind::kReasoning:
      WriteBlockDelta(index, "thinking_delta", "thinking", part.text, text);
      break;
    case ReplyItem::Kind::kText:
      WriteBlockDelta(index, "text_delta", "text", part.text, text);
      break;
    case ReplyItem::Kind::kCall:
      WriteBlockDelta(index, "input_json_delta", "partial_json", part.text, text);
      break;
  }
}

void MessagesWriter::Close(size_t index, ReplyItem::Kind kind, bool /*cut*/, ReplyText& text) {
  if (kind == ReplyItem::Kind::kReasoning)
    WriteBlockDelta(index, "signature_delta", "signature", kSignature, text);
  WriteMessageEvent({{"type", "content_block_stop"}, {"index", index}}, text);
}

void MessagesWriter::End(const GeneratedPiece& last, ReplyText& text) {
  WriteMessageEvent({{"type", "message_delta"},
                     {"delta", StopOf(last)},
                     {"usage", MessageUsage(last)},
                     {"timings", TimingsObject(timings())}},
                    text);
  WriteMessageEvent({{"type", "message_stop"}}, text);
}

void MessagesWriter::Fail(const Error& error, ReplyText& text) {
  WriteMessageEvent(AnthropicErrorObject(error), text);
}

int AnthropicStatusOf(const Error& error) {
  const int status = HttpStatusOf(error);
  return status == 503 ? kOverloadedStatus : status;
}

Json AnthropicErrorObject(const Error& error) {
  // The API has no code for this, so agents look for these words, and then shorten their history.
  const char* opening = error.cause() == ErrorCause::kContextTooLong ? "prompt is too long: " : "";
  return {
      {"type", "error"},
      {"error",
       {{"type", AnthropicErrorType(AnthropicStatusOf(error))}, {"message", opening + ErrorMessage(error)}}}};
}

}  // namespace ballast
