#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/chat/reply_parser.h"

namespace ballast {

// What the parser makes of a reply that is cut at those places, as `reasoning|content|name arguments|...`.
// If the deltas do not add up to the calls, it says so at the end.
inline std::string ReadReply(const ReplyRules& rules, std::string_view reply,
                             const std::vector<size_t>& cuts = {},
                             std::pmr::memory_resource* heap = std::pmr::new_delete_resource()) {
  ReplyParser parser(rules, heap);
  std::string reasoning;
  std::string content;
  std::string calls;
  std::string streamed;
  int64_t index = -1;
  size_t at = 0;
  for (size_t i = 0; i <= cuts.size(); ++i) {
    const size_t end = i < cuts.size() ? cuts[i] : reply.size();
    ReplyParts parts;
    parser.Add(reply.substr(at, end - at), parts);
    if (i == cuts.size()) parser.Finish(parts);
    at = end;
    reasoning += parts.reasoning;
    content += parts.content;
    for (const ToolCall& call : parts.tool_calls)
      calls.append("|").append(call.name).append(" ").append(call.arguments);
    for (const CallDelta& delta : parts.call_deltas) {
      if (!delta.name.empty()) {
        streamed.append("|").append(delta.name).append(" ");
        ++index;
      }
      streamed += delta.index == index ? delta.arguments : " in the wrong call ";
    }
  }
  return reasoning + "|" + content + calls + (streamed == calls ? "" : " but streamed " + streamed);
}

// A cut after every byte.
inline std::vector<size_t> EveryCut(std::string_view reply) {
  std::vector<size_t> cuts;
  for (size_t at = 1; at < reply.size(); ++at) cuts.push_back(at);
  return cuts;
}

}  // namespace ballast
