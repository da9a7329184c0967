#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ballast {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::string name;
  std::string reasoning;
  std::string tool_call_id;
  std::vector<ToolCall> tool_calls;
};

struct Chat {
  std::vector<ChatMessage> messages;
  std::vector<std::string> tools;          // Each a JSON object, as the template is to see it.
  std::optional<std::string> forced_tool;  // The reply starts as a call to it, or to any if it is empty.
  std::vector<std::string> documents;      // Each a JSON object. Refused if the template does not read them.
  std::string reasoning_effort;            // Likewise, unless it is empty.
  std::string variables;                   // A JSON object of more for the template, or empty.
  bool add_generation_prompt = true;
};

// What a reply's text comes to.
struct ReplyParts {
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
};

}  // namespace ballast
