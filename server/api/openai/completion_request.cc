#include "server/api/openai/completion_request.h"

#include "core/base/error.h"
#include "core/chat/chat_json.h"
#include "server/api/openai/reasoning_switches.h"
#include "server/api/request_parameters.h"

namespace ballast {
namespace {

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
    chat.tools.push_back(ReadTool(tools.At(i)));
    if (const Field strict = tools.At(i)["function"]["strict"]; strict.BoolOr(false))
      strict.Refuse("but arguments cannot be held to a schema; leave it out, and check them");
    found = tools.At(i)["function"]["name"].String() == chat.forced_tool || found;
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
  Chat chat{.messages = ReadMessages(body["messages"]),
            .variables = body["chat_template_kwargs"].ObjectText(),
            .add_generation_prompt = body["add_generation_prompt"].BoolOr(true),
            .continue_final_message = body["continue_final_message"].BoolOr(false)};
  if (const Field opens = body["add_generation_prompt"]; chat.continue_final_message && opens.BoolOr(false))
    opens.Refuse("but continue_final_message leaves the last message open; leave one of them out");
  ReadReasoning(body, chat);
  const Field documents = body["documents"];
  for (size_t i = 0; i < documents.Size(); ++i) chat.documents.push_back(documents.At(i).ObjectText());
  ReadTools(body, chat);
  return chat;
}

}  // namespace ballast
