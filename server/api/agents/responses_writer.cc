#include "server/api/agents/responses_writer.h"

#include <ctime>

#include "server/api/openai/openai.h"

namespace ballast {
namespace {

Json OutcomeOf(const GeneratedPiece& last, bool cut, const Timings& timings) {
  return {{"timings", TimingsObject(timings)},
          {"status", cut ? "incomplete" : "completed"},
          {"incomplete_details", cut ? Json{{"reason", "max_output_tokens"}} : Json()},
          {"completed_at", cut ? Json() : Json(std::time(nullptr))},
          {"usage",
           {{"input_tokens", last.prompt_tokens},
            {"input_tokens_details", {{"cached_tokens", last.cached_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", last.generated_tokens},
            {"output_tokens_details", {{"reasoning_tokens", last.reasoning_tokens}}},
            {"total_tokens", last.prompt_tokens + last.generated_tokens}}}};
}

// The one part of a message's content, or of reasoning's.
FramedText ContentPart(ReplyItem::Kind kind, std::string_view text) {
  if (kind == ReplyItem::Kind::kReasoning)
    return FramedText::String(text).In({{"type", "reasoning_text"}}, "text");
  return FramedText::String(text).In(
      {{"type", "output_text"}, {"annotations", Json::array()}, {"logprobs", Json::array()}}, "text");
}

// What the events about an item's text are named after.
std::string TextEventStem(ReplyItem::Kind kind) {
  if (kind == ReplyItem::Kind::kCall) return "response.function_call_arguments";
  return kind == ReplyItem::Kind::kText ? "response.output_text" : "response.reasoning_text";
}

void WriteEventWith(const Json& event, std::string_view key, const FramedText& value, ReplyText& text) {
  value.In(event, key).AsEvent(event["type"].get<std::string>()).Write(text);
}

}  // namespace

ResponsesWriter::ResponsesWriter(bool stream, ResponseEcho echo, std::shared_ptr<const Grants> memory)
    : ItemWriter(stream),
      memory_(std::move(memory)),
      echo_(std::move(echo)),
      id_(NewReplyId("")),
      created_(std::time(nullptr)) {}

std::string ResponsesWriter::ItemId(size_t index, ReplyItem::Kind kind) const {
  const char* prefix = kind == ReplyItem::Kind::kCall ? "fc" : kind == ReplyItem::Kind::kText ? "msg" : "rs";
  return Format("{}_{}{}", prefix, id_, index);
}

Json ResponsesWriter::ItemHead(size_t index, const ReplyItem& item, std::string_view status) const {
  Json head = {{"id", ItemId(index, item.kind)}, {"status", status}};
  switch (item.kind) {
    case ReplyItem::Kind::kReasoning:
      head.update({{"type", "reasoning"}, {"summary", Json::array()}});
      break;
    case ReplyItem::Kind::kText:
      head.update({{"type", "message"}, {"role", "assistant"}});
      break;
    case ReplyItem::Kind::kCall:
      head.update({{"type", "function_call"},
                   {"call_id", "call_" + call_ids_.Of(static_cast<int64_t>(index))},
                   {"name", item.name}});
      if (const auto found = echo_.namespaced.find(item.name); found != echo_.namespaced.end())
        head.update({{"namespace", found->second.first}, {"name", found->second.second}});
      break;
  }
  return head;
}

FramedText ResponsesWriter::Item(size_t index, const ReplyItem& item, bool cut) const {
  const Json head = ItemHead(index, item, cut ? "incomplete" : "completed");
  if (item.kind == ReplyItem::Kind::kCall) return FramedText::String(item.text).In(head, "arguments");
  return ContentPart(item.kind, item.text).InList().In(head, "content");
}

template <typename Items>
void ResponsesWriter::WriteResponse(const Json& outcome, const Items& items, ReplyText& text) const {
  Json head = {{"id", "resp_" + id_}, {"object", "response"}, {"created_at", created_},
               {"store", false},      {"background", false},  {"previous_response_id", nullptr},
               {"error", nullptr},    {"usage", nullptr},     {"incomplete_details", nullptr}};
  head.update(outcome);
  FramedText{Unclosed(head), echo_.members, R"(,"output":[)"}.Write(text);
  const bool cut = outcome["status"] != "completed";
  WriteFramedList(
      items.size(),
      [this, &items, cut](size_t index) {
        return Item(index, items[index], cut && index + 1 == items.size());
      },
      text);
  text.Add("]}");
}

void ResponsesWriter::WriteWhole(const GeneratedPiece& piece, const std::vector<ReplyItem>& items,
                                 ReplyText& text) {
  WriteResponse(OutcomeOf(piece, IsCut(piece), timings()), items, text);
}

Json ResponsesWriter::NextEvent(std::string_view type) {
  return {{"type", type}, {"sequence_number", events_++}};
}

Json ResponsesWriter::NextTextEvent(std::string_view type, size_t index) {
  const ReplyItem::Kind kind = output_[index].kind;
  Json event = NextEvent(type);
  event.update({{"item_id", ItemId(index, kind)}, {"output_index", index}});
  if (kind != ReplyItem::Kind::kCall) event["content_index"] = 0;
  if (type.starts_with("response.output_text")) event["logprobs"] = Json::array();
  return event;
}

void ResponsesWriter::WriteResponseEvent(std::string_view type, const Json& outcome, ReplyText& text) {
  const FramedText around = FramedText().In(NextEvent(type), "response").AsEvent(type);
  text.Add(around.before);
  WriteResponse(outcome, output_, text);
  text.Add(around.after);
}

void ResponsesWriter::WriteItemEvent(std::string_view type, size_t index, const FramedText& item,
                                     ReplyText& text) {
  Json event = NextEvent(type);
  event["output_index"] = index;
  WriteEventWith(event, "item", item, text);
}

void ResponsesWriter::Begin(const GeneratedPiece& /*first*/, ReplyText& text) {
  WriteResponseEvent("response.created", {{"status", "in_progress"}}, text);
  WriteResponseEvent("response.in_progress", {{"status", "in_progress"}}, text);
}

void ResponsesWriter::Open(size_t index, const ReplyItem& first, ReplyText& text) {
  output_.push_back({.kind = first.kind, .name = first.name});
  const Json head = ItemHead(index, first, "in_progress");
  if (first.kind == ReplyItem::Kind::kCall) {
    WriteItemEvent("response.output_item.added", index, FramedText::String("").In(head, "arguments"), text);
    return;
  }
  WriteItemEvent("response.output_item.added", index, FramedText::Raw("[]").In(head, "content"), text);
  WriteEventWith(NextTextEvent("response.content_part.added", index), "part", ContentPart(first.kind, ""),
                 text);
}

void ResponsesWriter::Extend(size_t index, const ReplyItem& part, ReplyText& text) {
  output_[index].text += part.text;
  WriteEventWith(NextTextEvent(TextEventStem(part.kind) + ".delta", index), "delta",
                 FramedText::String(part.text), text);
}

void ResponsesWriter::Close(size_t index, ReplyItem::Kind kind, bool cut, ReplyText& text) {
  const ReplyItem& item = output_[index];
  Json done = NextTextEvent(TextEventStem(kind) + ".done", index);
  if (kind == ReplyItem::Kind::kCall) {
    done["name"] = ItemHead(index, item, "")["name"];
    WriteEventWith(done, "arguments", FramedText::String(item.text), text);
  } else {
    WriteEventWith(done, "text", FramedText::String(item.text), text);
    WriteEventWith(NextTextEvent("response.content_part.done", index), "part", ContentPart(kind, item.text),
                   text);
  }
  WriteItemEvent("response.output_item.done", index, Item(index, item, cut), text);
}

void ResponsesWriter::End(const GeneratedPiece& last, ReplyText& text) {
  const bool cut = IsCut(last);
  WriteResponseEvent(cut ? "response.incomplete" : "response.completed", OutcomeOf(last, cut, timings()),
                     text);
}

// Agents act on the first of these events. OpenAI's own client raises only for the second's `error`.
void ResponsesWriter::Fail(const Error& error, ReplyText& text) {
  const Json details = ErrorObject(error)["error"];
  WriteResponseEvent(
      "response.failed",
      {{"status", "failed"}, {"error", {{"code", "server_error"}, {"message", details["message"]}}}}, text);
  Json event = NextEvent("error");
  event.update({{"code", details["code"]}, {"message", details["message"]}, {"param", nullptr}});
  WriteEventWith(event, "error", {Dump(details)}, text);
}

}  // namespace ballast
