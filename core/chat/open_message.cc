#include "core/chat/open_message.h"

#include "core/base/error.h"
#include "core/chat/jinja/lexer.h"

namespace ballast {
namespace {

// The space shows whether the template trims its messages.
constexpr std::string_view kEndMark = "END_OF_THE_OPEN_MESSAGE ";

}  // namespace

ChatMessage WithEndMarked(const ChatMessage& last) {
  if (!last.tool_calls.empty())
    FailArgument("continue_final_message goes on from a message's text, but the last message has tool calls");
  ChatMessage marked = last;
  marked.content += kEndMark;
  return marked;
}

void CutAtMarkedEnd(const ChatMessage& last, std::pmr::string& prompt) {
  const size_t end = prompt.rfind(kEndMark.substr(0, kEndMark.size() - 1));
  const std::string_view before = std::string_view(prompt).substr(0, end);
  if (end == std::string::npos ||
      !jinja::StripText(before, false, true).ends_with(jinja::StripText(last.content, true, true)))
    FailArgument(
        "continue_final_message cannot be followed, since the model's chat template changes the last message "
        "or leaves it out");
  const bool trims = !std::string_view(prompt).substr(end).starts_with(kEndMark);
  prompt.resize(trims ? jinja::StripText(before, false, true).size() : end);
}

}  // namespace ballast
