#include "server/api/agents/messages_request.h"

#include "server/api/agents/agent_request.h"

namespace ballast {
namespace {

// Claude Code opens its system prompt with a line for Anthropic's servers. That has a checksum of the
// request, so with it no two prompts would share a prefix.
std::string_view WithoutBillingLine(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t end = text.find('\n');
  return end == std::string_view::npos ? "" : text.substr(end + 1);
}

void ReadBlock(const Field& block, const std::string& role, Chat& chat) {
  const std::string type = block.is_string() ? "text" : block["type"].String();
  if (role == "assistant" && type == "thinking") {
    AddReasoning(chat, block["thinking"].String());
  } else if (role == "assistant" && type == "tool_use") {
    const Field input = block["input"];
    AddCall(chat, {block["id"].String(), block["name"].String(),
                   input.is_string() ? input.String() : input.ObjectText()});
  } else if (role == "user" && type == "tool_result") {
    AddCallResult(chat, block["tool_use_id"].String(),
                  (block["is_error"].BoolOr(false) ? "Error: " : "") + TextOfParts(block["content"]));
  } else if (type != "redacted_thinking") {  // Only Anthropic's own models can read that.
    AddText(chat, role, TextOfPart(block));
  }
}

void ReadTurns(const Field& messages, Chat& chat) {
  size_t last_user = 0;
  for (size_t i = 0; i < messages.Size(); ++i) {
    if (messages.At(i)["role"].String() == "user") last_user = i;
  }
  for (size_t i = 0; i < messages.Size(); ++i) {
    const Field message = messages.At(i);
    const std::string role = message["role"].String();
    if (role != "user" && role != "assistant" && role != "system")
      message["role"].Refuse("but it must be user, assistant or system");
    if (!message["content"].present()) message["content"].Refuse("but it must be a text or a list of blocks");
    chat.reasoning_effort = message["output_config"]["effort"].StringOr(chat.reasoning_effort);
    if (i < last_user && message["clear_at"].StringOr("never") == "next_user_message") continue;
    ForEachPart(message["content"], [&](const Field& block) { ReadBlock(block, role, chat); });
  }
  if (messages.Size() == 0 || chat.messages.empty()) messages.Refuse("but it must have a message");
  // A last message of the assistant's is the start of its reply.
  const ChatMessage& last = chat.messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty()) return;
  chat.continue_final_message = !last.content.empty();
  if (!chat.continue_final_message) chat.messages.pop_back();
}

std::string ReadMessagesTool(const Field& tool) {
  if (tool["type"].StringOr("custom") != "custom")
    tool["type"].Refuse("but Anthropic's own tools are not supported; send only tools with an input_schema");
  if (!tool["input_schema"].present()) tool["input_schema"].Refuse("but it must be an object");
  std::string description = tool["description"].StringOr("");
  if (const Field examples = tool["input_examples"]; examples.Size() > 0)
    description += "\nExamples of its input: " + Dump(examples.json());
  return FunctionTool(tool["name"].String(), description, tool["input_schema"], tool["strict"].BoolOr(false));
}

void ReadMessagesTools(const Field& body, Chat& chat) {
  const Field choice = body["tool_choice"];
  const std::string mode = choice.present() ? choice["type"].String() : "auto";
  if (mode != "auto" && mode != "any" && mode != "tool" && mode != "none")
    choice["type"].Refuse("but it must be auto, any, tool or none");
  if (mode == "none") return;
  if (mode != "auto") chat.forced_tool = mode == "tool" ? choice["name"].String() : "";
  const Field tools = body["tools"];
  for (size_t i = 0; i < tools.Size(); ++i) chat.tools.push_back(ReadMessagesTool(tools.At(i)));
}

// Claude Code asks that all thinking be kept, which changes nothing.
void RefuseEdits(const Field& edits) {
  for (size_t i = 0; i < edits.Size(); ++i) {
    const Field edit = edits.At(i);
    const Field keep = edit["keep"];
    if (!edit["type"].String().starts_with("clear_thinking") ||
        (keep.is_object() ? keep["type"] : keep).StringOr("") != "all")
      edit["type"].Refuse("but the daemon does not edit a chat; shorten it before you send it");
  }
}

}  // namespace

GenerateRequest ReadMessagesRequest(const Field& body) {
  GenerateRequest request = ReadAgentGeneration(body);
  const Field output = body["output_config"];
  RefuseIfSet(body, {"container", "mcp_servers", "reasoning"}, kUnimplementedField);
  RefuseIfSet(output, {"task_budget"}, kUnimplementedField);
  RefuseEdits(body["context_management"]["edits"]);
  ReadAnswerFormat(output["format"].present() ? output["format"] : body["output_format"], request);
  request.single_tool_call = body["tool_choice"]["disable_parallel_tool_use"].BoolOr(false);

  Chat chat = *std::move(request.chat);
  const Field thinking = body["thinking"];
  const std::string mode = thinking.present() ? thinking["type"].String() : "disabled";
  if (mode != "enabled" && mode != "adaptive" && mode != "disabled")
    thinking["type"].Refuse("but it must be enabled, adaptive or disabled");
  chat.reasoning = mode != "disabled";
  chat.reasoning_effort = output["effort"].StringOr("");
  ForEachPart(body["system"],
              [&](const Field& part) { AddText(chat, "system", WithoutBillingLine(TextOfPart(part))); });
  ReadTurns(body["messages"], chat);
  ReadMessagesTools(body, chat);
  request.chat = std::move(chat);
  return request;
}

}  // namespace ballast
