#include "core/chat/chat_json.h"

namespace ballast {
namespace {

std::string ReadContent(const Field& content) {
  if (!content.is_array()) return content.StringOr("");
  std::string text;
  for (size_t i = 0; i < content.Size(); ++i) {
    const Field part = content.At(i);
    if (part["type"].String() != "text") part["type"].Refuse("but only text is supported");
    text.append(i == 0 ? "" : "\n").append(part["text"].String());
  }
  return text;
}

// What a client sends back of a call is taken in any form.
std::string AsWritten(const Field& field) {
  return field.is_string() || !field.present() ? field.StringOr("") : Dump(field.json());
}

ChatMessage ReadMessage(const Field& in) {
  const std::string role = in["role"].String();
  ChatMessage message{
      .role = role == "developer" ? "system" : role,
      .content = ReadContent(in["content"]),
      .name = in["name"].StringOr(""),
      .reasoning = in[in["reasoning_content"].present() ? "reasoning_content" : "reasoning"].StringOr(""),
      .tool_call_id = AsWritten(in["tool_call_id"])};
  if (role != "assistant" && role != "tool" && !in["content"].present())
    in["content"].Refuse("but it must be a string");
  for (const std::string_view name : {"function_call", "audio", "images"}) {
    if (in[name].present()) in[name].Refuse("but only text and tool_calls are supported");
  }
  const Field calls = in["tool_calls"];
  for (size_t i = 0; i < calls.Size(); ++i) {
    const Field function = calls.At(i)["function"];
    message.tool_calls.push_back(
        {AsWritten(calls.At(i)["id"]), function["name"].String(), AsWritten(function["arguments"])});
  }
  return message;
}

}  // namespace

std::vector<ChatMessage> ReadMessages(const Field& messages) {
  if (messages.Size() == 0) messages.Refuse("but it must have a message");
  std::vector<ChatMessage> all;
  all.reserve(messages.Size());
  for (size_t i = 0; i < messages.Size(); ++i) all.push_back(ReadMessage(messages.At(i)));
  return all;
}

std::string ReadTool(const Field& tool) {
  if (tool["type"].String() != "function") tool["type"].Refuse("but only function is supported");
  return tool.ObjectText();
}

}  // namespace ballast
