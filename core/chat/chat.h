#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ballast {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

// More of a call that is being written. A call's deltas come in order, before any of the next call's, and
// their `arguments` add up to the whole call's.
struct CallDelta {
  int64_t index = 0;  // Which of the reply's calls it is.
  std::string name;   // Only in its first delta, where it is whole.
  std::string arguments;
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
  std::optional<std::string> forced_tool;  // The answer is calls to it, or to any if it is empty.
  std::vector<std::string> documents;      // Each a JSON object. Refused if the template does not read them.
  std::string reasoning_effort;            // Likewise, unless it is empty.
  std::string variables;                   // A JSON object of more for the template, or empty.
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // The reply goes on from the last message, which is left open.
  // Turns reasoning on or off, by whichever variable the template has for that. It asks nothing of a template
  // that has none.
  std::optional<bool> reasoning;
};

// What a reply's text comes to.
struct ReplyParts {
  std::string content;
  std::string reasoning;
  std::vector<CallDelta> call_deltas;
  std::vector<ToolCall> tool_calls;  // Each again, once it is whole.
};

}  // namespace ballast
