#include "core/chat/reply_parser.h"

#include <gtest/gtest.h>

namespace ballast {
namespace {

std::string Summary(std::string_view reply, size_t piece_size) {
  ReplyParser parser(false, CallRules{.tools = {"f", "g"}}, std::pmr::new_delete_resource());
  ReplyParts parts;
  for (size_t at = 0; at < reply.size(); at += piece_size) parser.Add(reply.substr(at, piece_size), parts);
  parser.Finish(parts);
  std::string summary = parts.reasoning + "|" + parts.content;
  for (const ToolCall& call : parts.tool_calls) summary.append("|").append(call.name).append(call.arguments);
  return summary;
}

TEST(ReplyParser, GivesTheSamePartsHoweverTheReplyIsCut) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {" plain < text [TOOL \n", "| plain < text [TOOL \n"},
      {"\n<think>\na </b> \n</think>\n\nthen <think>", "a </b>|then <think>"},
      {"<think>cut </thi", "cut </thi|"},
      {"a\n<tool_call>{\"name\": \"f\", \"arguments\": {\"x\":1}}</tool_call>\n", "|a|f{\"x\": 1}"},
      {R"(<tool_call>{"name": "f", "arguments": "{}"})", "||f{}"},
      {"a <tool_call>[]</tool_call> b", "|a <tool_call>[]</tool_call> b"},
      {"[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{}", "||f{}|g{}"},
      {"x [TOOL_CALLS][{}]", "|x [TOOL_CALLS][{}]"},
  };
  for (const auto& [reply, expected] : cases) {
    for (size_t size = 1; size <= reply.size(); ++size) ASSERT_EQ(Summary(reply, size), expected) << size;
  }
}

}  // namespace
}  // namespace ballast
