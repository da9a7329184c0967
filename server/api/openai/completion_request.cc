#include "server/api/openai/completion_request.h"

#include <set>

#include "core/base/error.h"
#include "core/chat/chat_json.h"
#include "server/api/openai/reasoning_switches.h"
#include "server/api/request_parameters.h"

namespace ballast {
namespace {

// The functions that a tool_choice of type allowed_tools lists.
std::set<std::string_view> AllowedTools(const Field& listed) {
  if (listed.Size() == 0) listed.Refuse("but it must have a tool");
  std::set<std::string_view> names;
  for (size_t i = 0; i < listed.Size(); ++i) names.insert(listed.At(i)["function"]["name"].String());
  return names;
}

void ReadTools(const Field& body, Chat& chat) {
  const Field tools = body["tools"];
  const Field choice = body["tool_choice"];
  const std::string type = choice.is_object() ? choice["type"].StringOr("function") : "";
  std::set<std::string_view> wanted;
  if (type == "function") {
    chat.forced_tool = *wanted.insert(choice["function"]["name"].String()).first;
  } else if (type.empty() || type == "allowed_tools") {
    const Field field = choice.is_object() ? choice["allowed_tools"]["mode"] : choice;
    const std::string mode = field.StringOr("auto");
    if (mode == "none") return;
    if (mode != "auto" && mode != "required")
      field.Refuse("but it must be auto, none, required or a function");
    if (mode == "required") chat.forced_tool = "";
    if (choice.is_object()) wanted = AllowedTools(choice["allowed_tools"]["tools"]);
  } else {
    choice["type"].Refuse("but only function and allowed_tools are supported");
  }

  std::set<std::string_view> missing = wanted;
  for (size_t i = 0; i < tools.Size(); ++i) {
    std::string tool = ReadTool(tools.At(i));
    const std::string name = tools.At(i)["function"]["name"].String();
    missing.erase(name);
    if (type != "allowed_tools" || wanted.contains(name)) chat.tools.push_back(std::move(tool));
  }
  if (!missing.empty())
    FailArgument("'tool_choice' names {}, which is not among the tools", Quoted(*missing.begin()));
}

}  // namespace

GenerateRequest ReadGeneration(const Field& body, RequestKind kind) {
  GenerateRequest request{.model = {body["model"].String()}, .stream = body["stream"].BoolOr(false)};
  ReadGenerationParameters(body, kind, request);
  // OpenAI takes 0, for the likeliest token alone.
  if (request.sampling.top_p == 0) request.sampling.top_p = 1e-9;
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
