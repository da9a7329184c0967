#include "server/api/agents/responses_request.h"

#include <array>
#include <set>

#include "core/base/format.h"
#include "server/api/agents/agent_request.h"

namespace ballast {
namespace {

constexpr size_t kLongestNamespace = 128;  // It is copied for each of its tools.

// With the JSON of what each is when it is left out.
constexpr auto kEchoed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model", "null"},
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_p", "null"},
});

// The name that the model knows a tool by. Templates have no namespaces.
std::string FullName(const Field& space, const Field& name) {
  if (!space.present()) return name.String();
  if (space.String().size() > kLongestNamespace)
    space.Refuse(Format("but a namespace's name has at most {} bytes", kLongestNamespace));
  return space.String() + (space.String().ends_with("__") ? "" : "__") + name.String();
}

void ReadInputItem(const Field& item, Chat& chat) {
  const std::string type = item["type"].StringOr(item["role"].present() ? "message" : "item_reference");
  if (type == "message") {
    const std::string role = item["role"].String();
    if (role != "user" && role != "assistant" && role != "system" && role != "developer")
      item["role"].Refuse("but it must be user, assistant, system or developer");
    if (role != "assistant" && !item["content"].present())
      item["content"].Refuse("but it must be a text or a list of parts");
    AddText(chat, role == "developer" ? "system" : role, TextOfParts(item["content"]));
  } else if (type == "reasoning") {
    AddReasoning(chat, TextOfParts(item[item["content"].Size() > 0 ? "content" : "summary"]));
  } else if (type == "function_call") {
    AddCall(chat, {item["call_id"].String(), FullName(item["namespace"], item["name"]),
                   item["arguments"].StringOr("")});
  } else if (type == "function_call_output") {
    AddCallResult(chat, item["call_id"].String(), TextOfParts(item["output"]));
  } else if (type == "item_reference") {
    if (!item["id"].present()) item["role"].Refuse("but an item needs a role or a type");
    item["id"].Refuse(Format("which refers to an earlier item, but {}", kNothingIsStored));
  } else {
    item["type"].Refuse("but only messages, reasoning, and functions' calls and outputs are supported");
  }
}

// Adds the tools that the request's choice allows.
class FunctionReader {
 public:
  FunctionReader(const Field& choice, Chat& chat, ResponseEcho& echo) : chat_(chat), echo_(echo) {
    if (!choice.is_object() || choice["type"].String() != "allowed_tools") return;
    const Field allowed = choice["tools"];
    allowed_.emplace();
    for (size_t i = 0; i < allowed.Size(); ++i)
      allowed_->insert(FullName(allowed.At(i)["namespace"], allowed.At(i)["name"]));
  }

  void Add(const Field& tool) {
    const std::string type = tool["type"].String();
    // Codex offers this search of OpenAI's cached pages unasked. With no such cache, it has nothing to find.
    if (type == "web_search" && !tool["external_web_access"].BoolOr(true)) return;
    if (type != "namespace") {
      AddFunction(tool, tool["namespace"], "");
      return;
    }
    const Field members = tool["tools"];
    for (size_t i = 0; i < members.Size(); ++i)
      AddFunction(members.At(i), tool["name"], i == 0 ? tool["description"].StringOr("") : "");
  }

 private:
  void AddFunction(const Field& tool, const Field& space, const std::string& preface) {
    if (tool["type"].String() != "function")
      tool["type"].Refuse("but only functions, which the client runs, are supported; turn that tool off");
    const std::string name = FullName(space, tool["name"]);
    if (allowed_ && !allowed_->contains(name)) return;
    if (space.present()) echo_.namespaced[name] = {space.String(), tool["name"].String()};
    const std::string description =
        preface + (preface.empty() ? "" : "\n") + tool["description"].StringOr("");
    chat_.tools.push_back(FunctionTool(name, description, tool["parameters"], tool["strict"].BoolOr(false)));
  }

  Chat& chat_;
  ResponseEcho& echo_;
  std::optional<std::set<std::string>> allowed_;
};

void ReadResponsesTools(const Field& body, Chat& chat, ResponseEcho& echo) {
  const Field choice = body["tool_choice"];
  const std::string type = choice.is_object() ? choice["type"].String() : "";
  if (type == "function") {
    chat.forced_tool = FullName(choice["namespace"], choice["name"]);
  } else if (type.empty() || type == "allowed_tools") {
    const Field given = type.empty() ? choice : choice["mode"];
    const std::string mode = given.StringOr("auto");
    if (mode != "auto" && mode != "none" && mode != "required")
      given.Refuse("but it must be auto, none or required");
    if (mode == "none") return;
    if (mode == "required") chat.forced_tool = "";
  } else {
    choice["type"].Refuse("but it must be function or allowed_tools");
  }
  FunctionReader reader(choice, chat, echo);
  const Field tools = body["tools"];
  for (size_t i = 0; i < tools.Size(); ++i) reader.Add(tools.At(i));
}

void RefuseInResponses(const Field& body) {
  RefuseIfSet(body, {"previous_response_id", "conversation", "background", "prompt"},
              Format("but {}", kNothingIsStored));
  RefuseIfSet(body, {"context_management", "moderation", "thinking"}, kUnimplementedField);
  if (const Field verbosity = body["text"]["verbosity"]; verbosity.StringOr("medium") != "medium")
    verbosity.Refuse(kUnimplementedField);
  ForEachPart(body["include"], [](const Field& included) {
    if (included.String().ends_with(".logprobs")) included.Refuse("but only chat completions give those");
  });
}

}  // namespace

int64_t ResponseEcho::bytes() const {
  size_t bytes = members.capacity();
  for (const auto& [name, parts] : namespaced) bytes += 256 + 2 * name.size();
  return static_cast<int64_t>(bytes);
}

GenerateRequest ReadResponsesRequest(const Field& body, ResponseEcho& echo) {
  RefuseInResponses(body);
  GenerateRequest request = ReadAgentGeneration(body);
  if (const Field most = body["max_output_tokens"]; most.present()) request.max_tokens = most.Integer();
  ReadAnswerFormat(body["text"]["format"], request);
  request.single_tool_call = !body["parallel_tool_calls"].BoolOr(true);
  request.keeps_text = request.stream;

  Chat chat = *std::move(request.chat);
  if (const std::optional<std::string> effort = body["reasoning"]["effort"].OptionalString()) {
    chat.reasoning = effort != "none";
    if (effort != "none") chat.reasoning_effort = *effort;
  }
  AddText(chat, "system", body["instructions"].StringOr(""));
  const Field input = body["input"];
  if (input.is_string()) {
    AddText(chat, "user", input.String());
  } else {
    for (size_t i = 0; i < input.Size(); ++i) ReadInputItem(input.At(i), chat);
  }
  if (chat.messages.empty()) input.Refuse("but it must be a text, or a list with a message");
  ReadResponsesTools(body, chat, echo);
  request.chat = std::move(chat);

  for (const auto& [name, fallback] : kEchoed) {
    echo.members += Format(R"(,"{}":)", name);
    echo.members += body[name].present() ? Dump(body[name].json()) : std::string(fallback);
  }
  echo.members.shrink_to_fit();
  return request;
}

}  // namespace ballast
