#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "core/tasks/requests.h"
#include "server/http/json_body.h"

namespace ballast {

// What reading a request of Responses and one of Messages share. All of these throw kInvalidArgument.

inline constexpr std::string_view kUnimplementedField =
    "which would change the answer, and is not implemented; leave it out";

// The generation parameters, and a chat with no messages yet.
GenerateRequest ReadAgentGeneration(const Field& body);
void ReadAnswerFormat(const Field& format, GenerateRequest& request);
// Refuses each of those members, unless it is null, false, zero or empty.
void RefuseIfSet(const Field& object, std::initializer_list<std::string_view> names,
                 std::string_view problem);

// Each item of a list, or the one string that stands for a list. There are none if it is missing.
template <typename Visit>
void ForEachPart(const Field& content, const Visit& visit) {
  if (content.is_string()) {
    visit(content);
    return;
  }
  for (size_t i = 0; i < content.Size(); ++i) visit(content.At(i));
}

// The text of a part, which may be a plain string. Images, files and the like are refused.
const std::string& TextOfPart(const Field& part);
// Those of a list's parts, a line each.
std::string TextOfParts(const Field& content);

// A tool in the form of chat completions, which templates are written for.
std::string FunctionTool(std::string_view name, std::string_view description, const Field& parameters,
                         bool strict);

// These APIs send a chat as a run of items, where templates expect one message for each turn. So each of
// these joins the last message if that has the same role.

// Instructions that come after the chat has begun are added as the user's. Many templates refuse or drop a
// later system message, and moving it to the start would change the prefix that has been cached.
void AddText(Chat& chat, std::string_view role, std::string_view text);
void AddReasoning(Chat& chat, std::string_view text);
void AddCall(Chat& chat, ToolCall call);
void AddCallResult(Chat& chat, std::string call_id, std::string text);

}  // namespace ballast
