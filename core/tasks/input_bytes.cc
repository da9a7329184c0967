#include "core/tasks/input_bytes.h"

#include <span>

namespace ballast {
namespace {

constexpr int64_t kBytesAroundText = 16;  // So that very many empty ones count too.

int64_t TextBytes(std::span<const std::string> texts) {
  int64_t bytes = 0;
  for (const std::string& text : texts) bytes += kBytesAroundText + std::ssize(text);
  return bytes;
}

int64_t TextBytes(const Chat& chat) {
  int64_t bytes = TextBytes(chat.tools) + TextBytes(chat.documents) + std::ssize(chat.variables);
  for (const ChatMessage& message : chat.messages) {
    bytes += kBytesAroundText + std::ssize(message.role) + std::ssize(message.content) +
             std::ssize(message.name) + std::ssize(message.reasoning) + std::ssize(message.tool_call_id);
    for (const ToolCall& call : message.tool_calls)
      bytes += kBytesAroundText + std::ssize(call.id) + std::ssize(call.name) + std::ssize(call.arguments);
  }
  return bytes;
}

int64_t TextBytes(const std::optional<Constraint>& constraint) {
  return constraint ? std::ssize(constraint->text) + TextBytes(constraint->choices) : 0;
}

}  // namespace

int64_t InputBytes(const GenerateRequest& request) {
  const int64_t constraint = TextBytes(request.constraint);
  if (request.chat) return constraint + TextBytes(*request.chat);
  return constraint + (request.text ? std::ssize(*request.text) : std::ssize(request.ids));
}

int64_t GrammarInputBytes(const GenerateRequest& request) {
  return TextBytes(request.constraint) + (request.chat ? TextBytes(request.chat->tools) : 0);
}

int64_t InputBytes(const EmbedRequest& request) {
  const int64_t prompts = request.prompt ? std::ssize(*request.prompt) * std::ssize(request.texts) : 0;
  return TextBytes(request.texts) + TextBytes(request.text_pairs) + prompts + std::ssize(request.query) +
         std::ssize(request.ids);
}

int64_t InputBytes(const SpanRequest& request) {
  const auto* answering = std::get_if<QuestionAnswering>(&request.task);
  return TextBytes(request.texts) + (answering == nullptr ? 0 : TextBytes(answering->questions));
}

}  // namespace ballast
