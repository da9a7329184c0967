#include "core/tasks/generate/message_ends.h"

#include <algorithm>
#include <ranges>
#include <string_view>

namespace ballast {
namespace {

// Templates write the results of several tools as one message.
int64_t MessagesAfterLastUser(const Chat& chat) {
  int64_t count = 0;
  std::string_view later_role;
  for (const ChatMessage& message : chat.messages | std::views::reverse) {
    if (message.role == "user") break;
    if (message.role != "tool" || later_role != "tool") ++count;
    later_role = message.role;
  }
  return count;
}

}  // namespace

MessageEnds FindMessageEnds(const Model& model, const GenerateRequest& request,
                            std::span<const TokenId> prompt) {
  if (model.layout().bytes_per_sequence() == 0) return {};  // Only a recurrent state needs them.
  const auto& named = model.chat().special_tokens;
  const auto eos = named.find("eos_token");
  const auto ends_message = [&](TokenId token) {
    return std::ranges::count(model.defaults().end_tokens, token) > 0 ||
           (eos != named.end() && model.tokenizer() != nullptr &&
            model.tokenizer()->Spelling(token) == eos->second);
  };

  MessageEnds ends;
  const int64_t after_user = request.chat ? MessagesAfterLastUser(*request.chat) : 0;
  int64_t later = 0;  // Messages.
  // An end token that begins a prompt stands for its start.
  for (int64_t end = std::ssize(prompt); end > 1; --end) {
    if (!ends_message(prompt[end - 1])) continue;
    if (later == 0) ends.last = end;
    if (later == 1) ends.before_last = end;
    if (later == after_user) ends.last_user = end;
    ends.first = end;
    ++later;
  }
  return ends;
}

}  // namespace ballast
