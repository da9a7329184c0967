#include "server/api/agents/agent_request.h"

#include "core/base/format.h"
#include "server/api/constraint_parameters.h"
#include "server/api/openai/completion_request.h"

namespace ballast {
namespace {

constexpr std::string_view kNoParameters =
    R"({"type":"object","properties":{},"additionalProperties":false})";

void AppendLine(std::string& to, std::string_view text) {
  if (!to.empty() && !text.empty()) to += '\n';
  to += text;
}

ChatMessage& TurnOf(Chat& chat, std::string_view role) {
  if (chat.messages.empty() || chat.messages.back().role != role)
    chat.messages.push_back({.role = std::string(role)});
  return chat.messages.back();
}

}  // namespace

GenerateRequest ReadAgentGeneration(const Field& body) {
  GenerateRequest request = ReadGeneration(body, RequestKind::kChatCompletion);
  if (body["n"].Integer().value_or(1) != 1)
    body["n"].Refuse("but only chat completions have several choices");
  RefuseIfSet(body,
              {"continue_final_message", "documents", "enable_thinking", "logprobs", "reasoning_effort",
               "top_logprobs"},
              "but only chat completions take it; leave it out");
  request.chat = {.variables = body["chat_template_kwargs"].ObjectText()};
  request.keeps_pieces = true;  // Until the port's thread has written them.
  request.open_ended = true;    // Agents send a limit far beyond any reply that they expect.
  return request;
}

void ReadAnswerFormat(const Field& format, GenerateRequest& request) {
  std::optional<Constraint> constraint = ReadOutputFormat(format);
  if (!constraint) return;
  if (request.constraint) format.Refuse("but another parameter gives the answer a form too; leave one out");
  request.constraint = std::move(constraint);
}

void RefuseIfSet(const Field& object, std::initializer_list<std::string_view> names,
                 std::string_view problem) {
  for (const std::string_view name : names) {
    const Field field = object[name];
    if (!field.present()) continue;
    const Json& value = field.json();
    const bool empty = field.is_string() ? field.String().empty() : value.empty();
    if (!empty && value != false && value != 0) field.Refuse(problem);
  }
}

const std::string& TextOfPart(const Field& part) {
  if (part.is_string()) return part.String();
  const std::string type = part["type"].String();
  if (type == "refusal") return part["refusal"].String();
  if (type != "text" && !type.ends_with("_text")) part["type"].Refuse("but only text is supported here");
  return part["text"].String();
}

std::string TextOfParts(const Field& content) {
  std::string text;
  ForEachPart(content, [&](const Field& part) { AppendLine(text, TextOfPart(part)); });
  return text;
}

std::string FunctionTool(std::string_view name, std::string_view description, const Field& parameters,
                         bool strict) {
  return Format(R"({{"type":"function","function":{{"name":{},"description":{},"parameters":{}{}}}}})",
                Dump(name), Dump(description),
                parameters.present() ? parameters.ObjectText() : std::string(kNoParameters),
                strict ? R"(,"strict":true)" : "");
}

void AddText(Chat& chat, std::string_view role, std::string_view text) {
  if (role == "system" && text.empty()) return;
  const bool late = role == "system" && !chat.messages.empty() && chat.messages.back().role != "system";
  AppendLine(TurnOf(chat, late ? "user" : role).content, text);
}

void AddReasoning(Chat& chat, std::string_view text) {
  if (!text.empty()) AppendLine(TurnOf(chat, "assistant").reasoning, text);
}

void AddCall(Chat& chat, ToolCall call) { TurnOf(chat, "assistant").tool_calls.push_back(std::move(call)); }

void AddCallResult(Chat& chat, std::string call_id, std::string text) {
  chat.messages.push_back({.role = "tool", .content = std::move(text), .tool_call_id = std::move(call_id)});
}

}  // namespace ballast
