#include "server/api/openai/completion_request.h"

#include "core/base/error.h"
#include "server/api/request_parameters.h"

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

ChatMessage ReadMessage(const Field& in) {
  const std::string role = in["role"].String();
  ChatMessage message{.role = role == "developer" ? "system" : role,
                      .content = ReadContent(in["content"]),
                      .name = in["name"].StringOr(""),
                      .reasoning = Synonym(in, {"reasoning_content", "reasoning"}).StringOr(""),
                      .tool_call_id = in["tool_call_id"].StringOr("")};
  if (role != "assistant" && !in["content"].present()) in["content"].Refuse("but it must be a string");
  for (const std::string_view name : {"function_call", "audio", "images"}) {
    if (in[name].present()) in[name].Refuse("but only text and tool_calls are supported");
  }
  const Field calls = in["tool_calls"];
  for (size_t i = 0; i < calls.Size(); ++i) {
    const Field function = calls.At(i)["function"];
    const Field arguments = function["arguments"];
    message.tool_calls.push_back({calls.At(i)["id"].StringOr(""), function["name"].String(),
                                  arguments.is_string() ? arguments.String() : arguments.ObjectText()});
  }
  return message;
}

void ReadTools(const Field& body, Chat& chat) {
  const Field tools = body["tools"];
  const Field choice = body["tool_choice"];
  const std::string mode = choice.is_object() ? "named" : choice.StringOr("auto");
  if (!choice.is_object() && mode != "auto" && mode != "none" && mode != "required")
    choice.Refuse("but it must be auto, none, required or a function");
  if (mode == "named" && choice["type"].StringOr("function") != "function")
    choice["type"].Refuse("but only function is supported");
  if (mode == "named" || mode == "required")
    chat.forced_tool = mode == "named" ? choice["function"]["name"].String() : "";
  bool found = mode != "named";
  for (size_t i = 0; i < tools.Size() && mode != "none"; ++i) {
    if (tools.At(i)["type"].String() != "function")
      tools.At(i)["type"].Refuse("but only function is supported");
    if (const Field strict = tools.At(i)["function"]["strict"]; strict.BoolOr(false))
      strict.Refuse("but arguments cannot be held to a schema; leave it out, and check them");
    found = tools.At(i)["function"]["name"].String() == chat.forced_tool || found;
    chat.tools.push_back(tools.At(i).ObjectText());
  }
  if (!found) choice["function"]["name"].Refuse("which is not among the tools");
}

}  // namespace

GenerateRequest ReadGeneration(const Field& body, RequestKind kind) {
  GenerateRequest request{.model = {body["model"].String()}, .stream = body["stream"].BoolOr(false)};
  ReadGenerationParameters(body, kind, request);
  if (request.top_p == 0) request.top_p = 1e-9;  // OpenAI takes 0, for the likeliest token alone.
  // Greedy choices would all be the same.
  if (!request.sample && body["n"].Integer() > 1) request.sample = true;
  return request;
}

Chat ReadChat(const Field& body) {
  Chat chat{.reasoning_effort = body["reasoning_effort"].StringOr(""),
            .variables = body["chat_template_kwargs"].ObjectText(),
            .add_generation_prompt = body["add_generation_prompt"].BoolOr(true)};
  const Field messages = body["messages"];
  if (messages.Size() == 0) messages.Refuse("but it must have a message");
  for (size_t i = 0; i < messages.Size(); ++i) chat.messages.push_back(ReadMessage(messages.At(i)));
  const Field documents = body["documents"];
  for (size_t i = 0; i < documents.Size(); ++i) chat.documents.push_back(documents.At(i).ObjectText());
  ReadTools(body, chat);
  return chat;
}

}  // namespace ballast
